import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdir } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { join, resolve } from "node:path";
import { type JournalSettings, journalSettings } from "#journal/open";
import { nodeSettings } from "#node/settings";
import { OperatorError } from "#operator/messages";
import { type SettingsOf, setting } from "#operator/settings";
import { lockFolder } from "#worker/folder-lock";
import { defaultPort } from "../cluster.ts";
import { type SettingValue, variablesFor } from "../flags.ts";
import { devKeyName, devRealm, rootKeyAt } from "../realms/keys.ts";
import { initRealm } from "../realms/operator.ts";
import type { Server } from "../serve.ts";
import { prepareStore } from "./store.ts";
import { type ProgramSpec, Supervised } from "./supervised.ts";

const loopback = "127.0.0.1";

export const devSettings = {
  port: setting.whole(defaultPort, "The router's port on 127.0.0.1. 0 takes any free one.", {
    min: 0,
    max: 65_535,
  }),
  nodes: setting.whole(3, "How many node processes to run.", { max: 32 }),
  data: setting.text(".lakefront", "The folder that keeps the data across restarts."),
  redis: setting.switch("Keep the journal in a private, durable Redis instead of the embedded store."),
  ...journalSettings,
  journal: setting.optionalText(
    "Use this journal, and initialise it if it is empty or upgrade it if it is old.",
  ),
  authSecretFile: nodeSettings.authSecretFile,
  logLevel: setting.choice(["warn", "debug", "info", "error", "silent"], "The least that is logged."),
};

type DevSettings = SettingsOf<typeof devSettings>;

export interface LocalCluster extends Server {
  journal: string;
  realm: DevRealm;
  nodes: Supervised[];
}

/** Settings travel as variables, because a journal's URL may hold a password and `ps` shows flags. */
function lakefront(name: string, args: string[], settings: Record<string, SettingValue>): ProgramSpec {
  const program = [process.execPath, join(import.meta.dirname, "lakefront.js")];
  return { name, command: [...program, ...args], env: variablesFor({ ...settings, host: loopback }) };
}

/** Starts a journal, nodes and a router on loopback. If any part fails to start, none is left running. */
export async function startLocalCluster(
  settings: DevSettings,
  report: (line: string) => void,
): Promise<LocalCluster> {
  const { data, redis, nodes: nodeCount, port: routerPort, ...shared } = settings;
  if (redis && shared.journal) throw new OperatorError("give --redis or --journal, not both");
  const folder = resolve(data);
  await mkdir(folder, { recursive: true });
  const lock = await lockFolder(folder);
  if (!lock) {
    throw new OperatorError(
      `another lakefront dev is using ${folder}; stop it, or choose another folder with --data`,
    );
  }

  const tiers: Supervised[][] = [];
  const startTier = async (programs: ProgramSpec[]): Promise<Supervised[]> => {
    const tier = programs.map((program) => new Supervised(program, report));
    tiers.unshift(tier);
    await Promise.all(tier.map((program) => program.start()));
    return tier;
  };
  const close = async (): Promise<void> => {
    for (const tier of tiers) await Promise.all(tier.map((program) => program.stop()));
    lock.close();
  };

  try {
    const port = await freePort(routerPort);
    const ownRedis = redis ? await privateRedis(join(folder, "redis")) : undefined;
    if (ownRedis) await startTier([ownRedis.program]);
    const journal = ownRedis?.url ?? shared.journal ?? `file:${join(folder, "journal")}`;
    await prepareStore({ ...shared, journal }, shared.journal ? undefined : join(folder, "objects"), report);
    const realm = await prepareDevRealm({ ...shared, journal }, folder);

    const nodePorts = await Promise.all(Array.from({ length: nodeCount }, () => freePort()));
    const nodes = await startTier(
      nodePorts.map((nodePort, index) => {
        const id = `n${index + 1}`;
        // The router stops first, so a node has no one to warn before it closes.
        return lakefront(id, ["node", "--id", id], { ...shared, journal, port: nodePort, drainGraceMs: 0 });
      }),
    );
    const node = nodePorts.map((nodePort) => `http://${loopback}:${nodePort}`);
    await startTier([lakefront("router", ["router"], { port, node, logLevel: shared.logLevel })]);
    return { url: `http://${loopback}:${port}`, journal, realm, nodes, close };
  } catch (error) {
    await close();
    throw error;
  }
}

type DevRealm = { keyFile: string } | { problem: string };

/** Node and journal share this machine's clock, so only a stalled reading of it can come near this. */
const clockErrorMsMax = 1000;

/** The key is durable before the realm exists. A realm that this key cannot have must not keep boards from starting. */
async function prepareDevRealm(settings: JournalSettings, folder: string): Promise<DevRealm> {
  const keyFile = join(folder, devKeyName);
  try {
    const { public_key: rootKey } = await rootKeyAt(keyFile, devRealm);
    await initRealm(settings, { realm: devRealm, rootKey, clockErrorMsMax });
    return { keyFile };
  } catch (error) {
    if (error instanceof OperatorError) return { problem: error.message };
    throw error;
  }
}

const redisServers = ["redis-server", "valkey-server"];

const durableSettings = {
  appendonly: "yes",
  appendfsync: "always",
  "no-appendfsync-on-rewrite": "no",
  "maxmemory-policy": "noeviction",
  save: "",
};

export function installedRedis(): string | undefined {
  return redisServers.find((server) => spawnSync(server, ["--version"]).status === 0);
}

/** A Redis that only this machine can reach, and that keeps its data in `folder`. */
async function privateRedis(folder: string): Promise<{ url: string; program: ProgramSpec }> {
  const server = installedRedis();
  if (!server) {
    throw new OperatorError(
      `--redis needs ${redisServers.join(" or ")} on PATH; install one, or leave the flag out to use the embedded journal`,
    );
  }
  await mkdir(folder, { recursive: true });
  const port = await freePort();
  const settings = { bind: loopback, port: String(port), dir: folder, ...durableSettings };
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
  return {
    url: `redis://${loopback}:${port}`,
    program: { name: "redis", command: [server, ...flags], readyLine: /ready to accept connections/i },
  };
}

/** Returns `port` if it is free on loopback, or any free port for 0. Throws EADDRINUSE otherwise. */
async function freePort(port = 0): Promise<number> {
  const probe = createServer().listen(port, loopback);
  await once(probe, "listening");
  const address = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return address.port;
}
