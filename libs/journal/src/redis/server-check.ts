import type { RedisAddress } from "../address.ts";
import { isRedisReply, type Link } from "./link.ts";

const majorVersionMin = 7;

const durableSettings = {
  appendonly: "yes",
  appendfsync: "always",
  "no-appendfsync-on-rewrite": "no",
  "maxmemory-policy": "noeviction",
};

async function checkKind(link: Link, address: RedisAddress): Promise<void> {
  const hello = ((await link.send("hello", [2])) as unknown[]).map(String);
  const field = (name: string): string => hello[hello.indexOf(name) + 1] ?? "";
  if (Number.parseInt(field("version"), 10) < majorVersionMin) {
    throw new Error(`Redis ${field("version")} is too old: use ${majorVersionMin}.0 or later`);
  }
  const mode = field("mode");
  if (mode !== (address.kind === "cluster" ? "cluster" : "standalone")) {
    const scheme = mode === "standalone" ? "redis" : `redis+${mode}`;
    throw new Error(`the server is in ${mode} mode: its URL must begin with ${scheme}://`);
  }
  // A cluster's replica sends each call on to its master.
  if (mode === "standalone" && field("role") !== "master") throw new Error("the server is a replica");
}

async function checkDurability(link: Link): Promise<void> {
  const waiver = "or accept the risk with --allow-weak-durability";
  const reply = await link.send("config", ["get", ...Object.keys(durableSettings)]).catch((error) => {
    if (!isRedisReply(error)) throw error;
    throw new Error(`Redis hides the settings that make it durable: allow CONFIG GET, ${waiver}`);
  });
  const words = (reply as Buffer[]).map(String);
  const faults = Object.entries(durableSettings).flatMap(([name, needed]) => {
    const found = words.includes(name) ? words[words.indexOf(name) + 1] : "hidden";
    return found === needed ? [] : [`${name} is ${found} and must be ${needed}`];
  });
  if (faults.length > 0) throw new Error(`${faults.join(", ")}: change Redis's settings, ${waiver}`);
}

/** Must pass before a new connection carries any call, since the server may have been restarted or replaced. */
export async function checkServer(
  link: Link,
  address: RedisAddress,
  allowWeakDurability: boolean,
): Promise<void> {
  await checkKind(link, address);
  // ioredis would carry on in database 0 if its own SELECT failed.
  if (address.db !== 0) await link.send("select", [address.db]);
  if (!allowWeakDurability) await checkDurability(link);
}
