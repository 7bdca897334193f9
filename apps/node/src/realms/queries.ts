import type { LeaseNeeded } from "#authority/realm/context";
import { nativeBlockDigest } from "#authority/realm/signatures";
import { readBlobs } from "#authority/replica/read-blobs";
import { splitBlocks } from "#protocol/transit/blocks";
import { type Invalid, invalid, queryDomain } from "#protocol/transit/canonical";
import { allowsHint, selectsBlocks, type Wait } from "#protocol/transit/hints";
import { snapshotTerms } from "#protocol/transit/limits";
import { parseSignedQuery } from "#protocol/transit/parse";
import type { QueryKind } from "#protocol/transit/queries";
import type { Answer } from "../answer.ts";
import { failedEarly, failure, invalidRequest, refused, success } from "./answers.ts";
import { type Ended, ended, type Finding, type Found, found, PendingQuery } from "./pending-query.ts";
import { realmLog } from "./realm-log.ts";
import type { Realms } from "./realms.ts";
import { type RealmRequest, verify } from "./verification.ts";

/** `POST /v1/query`, from the body's bytes to the whole reply. */
export async function runQuery(realms: Realms, request: RealmRequest, body: Uint8Array): Promise<Answer> {
  const { hint } = request;
  const pending = await verifyQuery(realms, request, body, (kind) =>
    allowsHint(kind, hint)
      ? undefined
      : invalid("InvalidHint", `this query does not take the ${hint.class} hint`),
  );
  if ("status" in pending) return pending;
  const finding = hint.class === "wait" ? askAndWait(pending, hint) : pending.ask();
  return { ...(await conclude(pending, finding, false).catch(failedEarly)), realm: pending.query.realm };
}

/** `POST /v1/blocks`, likewise. */
export async function runBlocksQuery(
  realms: Realms,
  request: RealmRequest,
  body: Uint8Array,
): Promise<Answer> {
  const pending = await verifyQuery(realms, request, body, (kind) =>
    selectsBlocks(kind)
      ? undefined
      : invalid("MalformedRequest", "expected block_entries, snapshot_read or value_blocks"),
  );
  if ("status" in pending) return pending;
  return { ...(await conclude(pending, pending.ask(), true).catch(failedEarly)), realm: pending.query.realm };
}

async function verifyQuery(
  realms: Realms,
  request: RealmRequest,
  body: Uint8Array,
  faultOf: (kind: QueryKind) => Invalid | undefined,
): Promise<PendingQuery | Answer> {
  const verified = await verify(realms, request, body, queryDomain, () => {
    const parsed = parseSignedQuery(body);
    return (parsed.ok && faultOf(parsed.value.kind)) || parsed;
  }).catch(failedEarly);
  return "status" in verified ? verified : new PendingQuery(realms, request.charge, verified);
}

async function conclude(
  pending: PendingQuery,
  asked: Promise<Finding>,
  wantsBlocks: boolean,
): Promise<Answer> {
  const first = await asked;
  const { finding, finish } = first.kind === "lease" ? await followLease(pending, first) : { finding: first };
  if (finding.kind === "ended") return finding.answer;
  if (!wantsBlocks && !finish) return success(finding.json);

  const body = wantsBlocks ? await withBlocks(pending, finding) : finding.json;
  if (body && "status" in body) return body;
  if (!body) return (await pending.objection()) ?? failure("BlockUnavailable");
  await finish?.();
  return (await pending.objection()) ?? success(body);
}

async function askAndWait(pending: PendingQuery, hint: Wait & { signal: AbortSignal }): Promise<Finding> {
  const { timers, waits } = pending.realms;
  const { kind } = pending.query;
  const deadline = timers.elapsed() + hint.ms;
  // The position of a busy realm is always stale, so a worker's queries also wait while they find nothing.
  const outlastsSpuriousWakes = ["runnable", "runnable_at", "effects", "effects_at", "replies"].some(
    (tag) => tag in kind,
  );
  const waitsWhileIdle = outlastsSpuriousWakes || "outputs" in kind;

  let finding = await pending.ask();
  if (finding.kind !== "answer") return finding;
  if (hint.position > finding.position) {
    const problem = "the wait's position is ahead of the realm's";
    return { kind: "ended", answer: invalidRequest({ err: "InvalidHint", problem }) };
  }
  if (hint.position < finding.position && !(waitsWhileIdle && finding.idle)) return finding;

  for (;;) {
    const { position, scopes }: Found = finding;
    const ms = deadline - timers.elapsed();
    const { replica } = pending;
    const waking = await waits.park({
      replica,
      observed: position,
      scopes,
      ms,
      signal: hint.signal,
    });
    // Nobody is there to read another answer.
    if (hint.signal.aborted) return { kind: "ended", answer: failure("Overloaded") };
    finding =
      waking.kind === "published" && waking.head ? await pending.askAt(waking.head) : await pending.ask();
    const timeLeft = waking.kind === "published" && timers.elapsed() < deadline;
    if (!(outlastsSpuriousWakes && timeLeft && finding.kind === "answer" && finding.idle)) return finding;
  }
}

interface Leased {
  finding: Found | Ended;
  /** Ends the lease of a finishing read. It must wait until all that the reply holds is in hand. */
  finish?: () => Promise<unknown>;
}

/** An open starts over when collection overtakes the snapshot that it chose, which is rare even once. */
const leaseStepsMax = 4;

/** Takes the lease steps that a snapshot query needs of the journal. The tail is checked again after each. */
async function followLease(pending: PendingQuery, first: LeaseNeeded): Promise<Leased> {
  const { store } = pending.realms;
  const { realm, kind } = pending.query;
  const log = realmLog(realm);
  const close = (): ReturnType<typeof store.leases.close> =>
    store.leases.close(log, first.lease, snapshotTerms);

  if (first.step === "close") {
    if ((await close()) === "exhausted") return { finding: ended("SnapshotsExhausted") };
    const objection = await pending.objection();
    if (objection) return { finding: { kind: "ended", answer: objection } };
    return {
      finding: found({ kind: "answer", response: first.response, blocks: [], scopes: [], idle: false }),
    };
  }

  let finding: Finding = first;
  for (let steps = 0; finding.kind === "lease"; steps++) {
    if (steps === leaseStepsMax) return { finding: ended("Conflict") };
    if (finding.step === "open") {
      const opening = await store.leases.open(log, finding.lease, finding.cut, snapshotTerms);
      if (opening.kind === "exhausted") return { finding: ended("SnapshotsExhausted") };
      if (opening.kind === "lease") pending.lease = opening.lease;
    } else {
      pending.lease = await store.leases.renew(log, finding.lease, snapshotTerms);
      if (!pending.lease) return { finding: ended("CutExpired") };
    }
    finding = await pending.ask();
  }
  const finishing = "snapshot_read" in kind && kind.snapshot_read.finish;
  return finishing ? { finding, finish: close } : { finding };
}

/** A block is held as it was stored, joined to the others, and twice in base64. */
const heldBytesFactor = 5;

/** The body of `/v1/blocks`, or a refusal. Undefined if a block is missing, or no longer hashes to its digest. */
async function withBlocks(
  pending: PendingQuery,
  { json, blocks }: Found,
): Promise<Buffer | Answer | undefined> {
  const { replica, charge } = pending;
  charge.holdReply(
    2 * json.length + heldBytesFactor * blocks.reduce((bytes, { length }) => bytes + length, 0),
  );
  const digests = blocks.map(({ digest }) => digest);
  const read = await readBlobs(replica, digests);
  if (read.kind === "refused") return refused(read);
  const stored = read.reply;
  if (!stored.every((block) => block !== undefined)) return undefined;
  return pending.inTurn(() => {
    const bytes = Buffer.concat(stored);
    if (!splitBlocks(blocks, bytes, nativeBlockDigest)) return undefined;
    return Buffer.from(`{"response":${json},"blocks":"${bytes.toString("base64")}"}`);
  });
}
