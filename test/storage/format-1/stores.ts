// Stores are kept as their raw keys and values, since LMDB's and Redis's own files are not portable.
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
const textOf = (bytes: Uint8Array) => Buffer.from(bytes).toString("latin1");
const bytesOf = (text: string) => Buffer.from(text, "latin1");

export async function dumpFolder(url: string): Promise<Rows> {
  const database = rawFolder(url);
  const rows = Array.from(database.getRange(), ({ key, value }) => [textOf(key), textOf(value)]);
  await database.close();
  return rows;
}

export async function loadFolder(url: string, rows: Rows) {
  const database = rawFolder(url);
  await Promise.all(rows.map(([key, value]) => database.put(bytesOf(key), bytesOf(value))));
  await database.close();
}

async function withClient<Result>(server: RedisServer, use: (client: Redis) => Promise<Result>) {
  const client = new Redis({ host: "127.0.0.1", port: server.port, protocol: 2 });
  return use(client).finally(() => client.disconnect());
}

/** Answers the commands that make the same keys again. */
export function dumpRedis(server: RedisServer): Promise<string[][]> {
  return withClient(server, async (client) => {
    const markers = ["MSET"];
    const commands = [markers];
    for (const key of (await client.keys("*")).sort()) {
      const type = await client.type(key);
      if (type === "string") {
        markers.push(key, await client.get(key));
      } else if (type === "hash") {
        for (const [field, value] of Object.entries(await client.hgetallBuffer(key))) {
          commands.push(["HSET", key, field, textOf(value)]);
        }
      } else {
        for (const member of await client.zrange(key, "0", "-1")) {
          commands.push(["ZADD", key, await client.zscore(key, member), member]);
        }
      }
    }
    return commands;
  });
}

export async function loadRedis(server: RedisServer, commands: string[][]) {
  await withClient(server, (client) =>
    Promise.all(commands.map(([name, ...args]) => client.call(name, args.map(bytesOf)))),
  );
}
