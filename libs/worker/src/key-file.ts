import { readFile } from "node:fs/promises";
import { connectRealm } from "#client/node";
import { checkOptions } from "#client/options";
import type { Realm, RealmOptions } from "#client/transit/realm";
import { parseKeyFile } from "#protocol/transit/key-file";

/** `realm` and `principal` default to what the file says. */
export type KeyFileOptions = Omit<RealmOptions, "key" | "realm"> & { keyFile: string; realm?: string };

/** Makes a client of a realm from a key file, such as `lakefront keygen` and `lakefront dev` write. */
export async function connectWithKeyFile(given: KeyFileOptions): Promise<Realm> {
  checkOptions("connectWithKeyFile", given, [
    "url",
    "keyFile",
    "realm",
    "principal",
    "store",
    "retry",
    "runtime",
  ]);
  const { keyFile, ...options } = given;
  const parsed = parseKeyFile(await readFile(keyFile, "utf8"));
  if (!parsed.ok) throw new TypeError(`${keyFile} is not a key file: ${parsed.problem}`);
  const { realm = parsed.value.realm, principal = parsed.value.principal } = options;
  if (realm === undefined) throw new TypeError(`${keyFile} names no realm, so pass one as \`realm\``);
  return connectRealm({ ...options, realm, principal, key: parsed.value.secret_key });
}
