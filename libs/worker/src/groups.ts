import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Realm } from "#client/transit/realm";
import { action } from "#protocol/transit/authorization";
import type { Kind } from "./kind.ts";
import type { Shift } from "./shift.ts";

/** No key prefix that anyone would grant covers this key, so only a grant on the whole kind does. */
const anyKey = "\uffff";

/**
 * The group with which a worker shares a kind. One whose rights cover only part of it would leave the rest of its
 * share undone, so it shares only with workers of the same principal.
 */
export async function groupFor(shift: Shift, given: Realm, { name, effects }: Kind): Promise<string> {
  const { actions } = await given.authorization("decision", {
    process: { named: { kind: name, key: anyKey } },
  });
  const needed = [
    "execute",
    "delivery",
    "send",
    ...(effects.length > 0 ? (["effect"] as const) : []),
  ] as const;
  const lacking = needed.filter((right) => (actions & action[right]) === 0);
  if (lacking.length === 0) return name;
  shift.report(`this worker lacks ${lacking.join(", ")} on some or all of kind ${name}`);
  return `${given.principal}/${bytesToHex(sha256(utf8ToBytes(name)).subarray(0, 16))}`;
}
