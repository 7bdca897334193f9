// Stores are kept as their raw keys and values, since LMDB's and Redis's own files are not portable.
// The release of each format wrote its files. Never write them again: a version that cannot open them cannot open its users' stores.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Redis } from "ioredis";
import { open } from "lmdb";
import type { RedisServer } from "#harness/redis";

type Rows = [key: string, value: string][];

export const storedFile = (format: number, name: string) =>
  join(import.meta.dirname, `format-${format}`, name);

export function storedLines(format: number, name: string) {
  const text = readFileSync(storedFile(format, name), "utf8");
  return text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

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

/** Each row is a path below the folder, and the object's bytes in base64. */
export function loadObjects(url: string, rows: Rows) {
  for (const [name, bytes] of rows) {
    const path = join(url.slice("file:".length), name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, bytes, "base64");
  }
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
