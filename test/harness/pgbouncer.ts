import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { reservePort } from "./ports.ts";
import { type PostgresServer, postgresUrl } from "./postgres.ts";
import { asServerUser, provideToServerUser, serverFolder } from "./postgres-programs.ts";
import { Program } from "./program.ts";

/** PgBouncer before one server. It gives each transaction to the next of a few server processes. */
export async function startPgBouncer(server: PostgresServer) {
  const [folder, port] = [serverFolder(), await reservePort()];
  const settings = [
    "[databases]",
    `app = host=127.0.0.1 port=${server.port}`,
    "[pgbouncer]",
    "listen_addr = 127.0.0.1",
    `listen_port = ${port}`,
    "unix_socket_dir =",
    "auth_type = scram-sha-256",
    "auth_file = users",
    "pool_mode = transaction",
    "server_round_robin = 1",
    "server_reset_query_always = 1",
  ];
  writeFileSync(join(folder, "users"), '"lakefront" "secret"\n');
  writeFileSync(join(folder, "pgbouncer.ini"), `${settings.join("\n")}\n`);
  const program = new Program(
    await provideToServerUser("pgbouncer"),
    ["pgbouncer.ini"],
    await asServerUser(folder),
  );
  await program.ready("PgBouncer listens", () => program.output.includes("process up"));
  return { program, url: postgresUrl([{ port }]) };
}
