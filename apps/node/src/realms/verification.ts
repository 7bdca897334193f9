import type { Snapshot } from "#authority/machine";
import { type Claim, keysOf } from "#authority/realm/access/credentials";
import { signingDigest, verifierOf } from "#authority/realm/signatures";
import { queueOf } from "#authority/replica/runtime";
import { type Task, taskOf } from "#protocol/task";
import type { Canonical, Invalid } from "#protocol/transit/canonical";
import type { Hint, Wait } from "#protocol/transit/hints";
import { ifLoaded } from "#state/stored-table";
import { withLoads } from "#storage/hold";
import type { Answer } from "../answer.ts";
import type { RealmCharge } from "./admission.ts";
import { failure, invalidRequest, refused } from "./answers.ts";
import { realmLog, realmReplica } from "./realm-log.ts";
import type { Realms } from "./realms.ts";

/** A request that has been admitted. Nothing in it has been verified. */
export interface RealmRequest {
  charge: RealmCharge;
  name?: string;
  /** The realm that its unsigned header names. */
  hintedRealm: string;
  /** Whether a router has seen its caller sign for that realm. */
  isKnownSigner?: boolean;
  /** A wait's `signal` says that its caller has left. */
  hint: Exclude<Hint, { class: "wait" }> | ({ class: "wait"; signal: AbortSignal } & Wait);
}

type Signed = Canonical<Claim> & { signature: string };

/** A request that a key of its realm has signed. The realm still decides whether that key holds, and what it may do. */
export interface Verified<Parsed> {
  parsed: Parsed;
  digest: Buffer;
  signedBy(publicKey: string): boolean;
  /** The journal's tail, if it had to be read to find the key. */
  head?: Snapshot;
}

/** A body waits only behind those that are about as cheap to parse. */
const sizeClassesBytes = [1024, 4096, 32 * 1024, Number.POSITIVE_INFINITY];

/**
 * The queue, and the share of slots, of a request that is not verified yet. Only a realm that exists gets its own,
 * or made-up names would give a stranger any number of them. Its known signers are apart from those who only name it.
 */
export function unverifiedGroup(
  { maintenance }: Realms,
  { hintedRealm, isKnownSigner }: Pick<RealmRequest, "hintedRealm" | "isKnownSigner">,
  bodyBytes: number,
): string {
  const sizeClass = sizeClassesBytes.findIndex((bytesMax) => bodyBytes <= bytesMax);
  return `${isKnownSigner ? "known" : "unverified"}:${sizeClass}:${maintenance.knows(hintedRealm) ? hintedRealm : ""}`;
}

/** Parses a request and checks its signature, at no cost to the realm that it names. Throws `Refused` for want of room. */
export async function verify<Parsed extends Signed>(
  realms: Realms,
  admitted: RealmRequest,
  body: Uint8Array,
  domain: string,
  parse: (body: Uint8Array) => Parsed | Invalid,
): Promise<Verified<Parsed> | Answer> {
  const { runtime, replicas, maintenance } = realms;
  const { charge, hint } = admitted;
  const group = unverifiedGroup(realms, admitted, body.length);
  charge.moveToUnverified(group, body.length);
  const isSignedAt = ({ state }: Snapshot, { parsed, signedBy }: Verified<Parsed>): boolean =>
    keysOf(state, parsed.value).some(({ key }) => signedBy(key));

  function* check(): Task<{ request: Verified<Parsed>; isSigned: boolean } | Answer> {
    if (hint.class === "wait" && hint.signal.aborted) return failure("Overloaded");
    const parsed = parse(body);
    if (!parsed.ok) return invalidRequest(parsed);
    yield;
    const digest = signingDigest(domain, parsed.text);
    const request = { parsed, digest, signedBy: verifierOf(digest, parsed.signature) };
    const { cached } = realmReplica(replicas, parsed.value.realm);
    return { request, isSigned: ifLoaded(() => isSignedAt(cached, request)) ?? false };
  }
  const checked = await runtime.run(group, check());
  if ("status" in checked) return checked;
  const { request } = checked;
  const { realm } = request.parsed.value;

  // The cache may be stale, so only the tail can deny.
  if (!checked.isSigned) {
    const replica = realmReplica(replicas, realm);
    const isSigned = await replica.reads.atHead((head) => {
      maintenance.notice(realm, head, false);
      request.head = head;
      return withLoads(replica.loader, () =>
        runtime.run(
          group,
          taskOf(() => isSignedAt(head, request)),
        ),
      );
    });
    if (isSigned.kind === "refused") return refused(isSigned);
    if (!isSigned.reply) return failure("AccessDenied");
  }
  charge.moveToRealm(queueOf(realmLog(realm)));
  return request;
}
