import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { provide } from "../../infra/tools/provide.mjs";
import { reservePort } from "./ports.ts";
import { accessRules, createRoleAndDatabase, sqlAt } from "./postgres.ts";
import {
  asServerUser,
  killServer,
  lockFileOf,
  provideToServerUser,
  serverFolder,
} from "./postgres-programs.ts";
import { beforeCleanUp, Program, scratchFolder } from "./program.ts";
import { until } from "./until.ts";

const loopback = async () => `127.0.0.1:${await reservePort()}`;

async function startEtcd() {
  const [client, peer] = [await loopback(), await loopback()];
  const program = new Program(await provide("etcd"), [
    ...["--name", "only", "--data-dir", scratchFolder(), "--initial-cluster", `only=http://${peer}`],
    ...["--listen-client-urls", `http://${client}`, "--advertise-client-urls", `http://${client}`],
    ...["--listen-peer-urls", `http://${peer}`, "--initial-advertise-peer-urls", `http://${peer}`],
  ]);
  await program.ready("etcd answers", async () => (await fetch(`http://${client}/health`)).ok);
  return client;
}

async function startMember(name: string, etcd: string, sharedSettings: object) {
  const [folder, api, port] = [serverFolder(), await loopback(), await reservePort()];
  const data = join(folder, "data");
  const settings = {
    scope: "lakefront",
    name,
    etcd3: { host: etcd },
    restapi: { listen: api, connect_address: api },
    // By default it would arm this machine's watchdog.
    watchdog: { mode: "off" },
    bootstrap: {
      dcs: { ttl: 10, loop_wait: 1, retry_timeout: 4, ...sharedSettings },
      initdb: [{ encoding: "UTF8" }, "no-locale", "no-sync"],
    },
    postgresql: {
      listen: `127.0.0.1:${port}`,
      connect_address: `127.0.0.1:${port}`,
      data_dir: data,
      pgpass: join(folder, "pgpass"),
      pg_hba: accessRules,
      authentication: { superuser: { username: "postgres" }, replication: { username: "postgres" } },
      basebackup: [{ checkpoint: "fast" }, "no-sync"],
      parameters: { unix_socket_directories: "", dynamic_shared_memory_type: "mmap" },
    },
  };
  // JSON is YAML too.
  writeFileSync(join(folder, "patroni.yaml"), JSON.stringify(settings));
  const program = new Program(
    await provideToServerUser("patroni"),
    ["patroni.yaml"],
    await asServerUser(folder),
  );
  let isKilled = false;
  /** Patroni and its server together, as when their machine is lost. */
  const kill = () => {
    if (isKilled) return;
    isKilled = true;
    program.child.kill("SIGKILL");
    const pid = Number(lockFileOf(data)[0]);
    if (pid > 0) killServer(pid, data);
  };
  beforeCleanUp(kill);
  const is = async (role: "primary" | "synchronous") =>
    !isKilled && (await fetch(`http://${api}/${role}`)).ok;
  return { port, program, kill, is };
}

/** Three servers under Patroni, with these settings in its store. It resolves once one is a synchronous standby. */
export async function startPatroni(sharedSettings: object) {
  const etcd = await startEtcd();
  const first = await startMember("a", etcd, sharedSettings);
  await first.program.ready("Patroni has a primary", () => first.is("primary"));
  for (const statement of createRoleAndDatabase) await sqlAt(first.port, statement, [], "postgres");
  const members = [
    first,
    await startMember("b", etcd, sharedSettings),
    await startMember("c", etcd, sharedSettings),
  ];
  const memberThatIs = (role: "primary" | "synchronous") =>
    until(`Patroni has a ${role} server`, async () => {
      for (const member of members) if (await member.is(role).catch(() => false)) return member;
    });
  await memberThatIs("synchronous");
  return { members, memberThatIs };
}
