// Stores are kept as their raw keys and values, since LMDB's and Redis's own files are not portable.
// The first release wrote these files. Never write them again: a version that cannot open them cannot open its users' stores.
import { mkdirSync } from "node:fs";
import { Redis } from "ioredis";
import { open } from "lmdb";
import type { RedisServer } from "#harness/redis";

type Rows = [key: string, value: string][];

function rawFolder(url: string) {
  const path = url.slice("file:".length);
  mkdirSync(path, { recursive: true });
  return open({ path, noSubdir: false, overlappingSync: false, encoding: "binary", keyEncoding: "binary" });
}

/** Each byte is one character, so that text stays readable in a diff. */
const bytesOf = (text: string) => Buffer.from(text, "latin1");

export async function loadFolder(url: string, rows: Rows) {
  const database = rawFolder(url);
  await Promise.all(rows.map(([key, value]) => database.put(bytesOf(key), bytesOf(value))));
  await database.close();
}

async function withClient<Result>(server: RedisServer, use: (client: Redis) => Promise<Result>) {
  const client = new Redis({ host: "127.0.0.1", port: server.port, protocol: 2 });
  return use(client).finally(() => client.disconnect());
}

export async function loadRedis(server: RedisServer, commands: string[][]) {
  await withClient(server, (client) =>
    Promise.all(commands.map(([name, ...args]) => client.call(name, args.map(bytesOf)))),
  );
}
