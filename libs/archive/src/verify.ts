import { realmMachine } from "#authority/realm/machine";
import { signedPart } from "#authority/realm/records";
import { signingDigest, verifierOf } from "#authority/realm/signatures";
import { beginsIncarnation } from "#authority/replica/incarnation";
import { Damage, parseRecords } from "#authority/replica/replay";
import type { Entry } from "#journal/entry";
import { everyLog } from "#journal/every-log";
import { JournalUnavailable, type LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { finish } from "#protocol/task";
import { requestDomain } from "#protocol/transit/canonical";
import type { State } from "#state/state";
import { table } from "#state/table";
import { despiteWriters, Replay, readParts } from "./log-parts.ts";
import { entryOf, type Part, Tally } from "./parts.ts";
import { describeDamage, labelOf } from "./problems.ts";

interface Checked {
  tally: Tally;
  signatures: number;
}

type Verified = Checked | { problem: string };

/** Verifies the log `only`, or every log, and tells `report` of each that fails. Counts those that pass. */
export async function verify(
  store: Store,
  only: LogId | undefined,
  report: (log: LogId, problem: string) => void,
): Promise<Checked> {
  const found = only && (await store.journal.read(only, 0, 0));
  if (only && found?.head.position === 0 && !found.quarantine) {
    throw new OperatorError(`there is no ${labelOf(only)}`);
  }
  const total = { tally: new Tally(), signatures: 0 };
  for await (const log of only ? [only] : everyLog(store.journal)) {
    const result = await verifyLog(store, log);
    if ("problem" in result) report(log, result.problem);
    else {
      total.tally.add(result.tally);
      total.signatures += result.signatures;
    }
  }
  for (const log of only ? [] : await store.unlistedLogs()) {
    const result = await verifyLog(store, log);
    report(log, "problem" in result ? result.problem : "its name was removed from the list of logs");
  }
  return total;
}

/** Throws only if the journal as a whole has stopped answering. */
export async function verifyLog(store: Store, log: LogId): Promise<Verified> {
  try {
    return await despiteWriters(log, () => replayAndCheck(store, log));
  } catch (error) {
    if (error instanceof Damage) return { problem: describeDamage(error) };
    if (!(error instanceof JournalUnavailable)) throw error;
    await store.ping();
    return { problem: `cannot be read: ${error.message}` };
  }
}

async function replayAndCheck(store: Store, log: LogId): Promise<Verified> {
  const tally = new Tally();
  let signatures = 0;
  const replay = new Replay(log.kind);
  // While nothing has been trimmed, the checkpoint can be held against the history that it stands for.
  let fromNothing: Replay | undefined;
  let problem: string | undefined;
  const check = (part: Part): void => {
    tally.take(part);
    if (part.type === "log" && part.checkpoint && part.start.position === 0)
      fromNothing = new Replay(log.kind);
    if (part.type === "end" && part.quarantine) problem = `quarantined: ${part.quarantine.reason}`;
    if (part.type !== "entry") return;
    fromNothing?.take(part);
    if (log.kind === "realm") signatures += checkSignatures(log.name, entryOf(part));
    if (fromNothing?.head.position !== replay.head.position) return;
    if (!sameContents(fromNothing.state, replay.state)) {
      throw new Damage(part.head.position, "the checkpoint is not what the records before it lead to");
    }
    fromNothing = undefined;
  };
  await readParts(store, log, check, replay);
  return problem === undefined ? { tally, signatures } : { problem };
}

/** Answers how many there were. */
function checkSignatures(realm: string, entry: Entry): number {
  if (beginsIncarnation(entry)) return 0;
  let count = 0;
  for (const { position, record } of finish(parseRecords(realmMachine, entry))) {
    const signed = signedPart(record);
    if (!signed) continue;
    const isWellFormed = /^[0-9a-f]{128} [0-9a-f]{64}$/.test(`${signed.signature} ${signed.key}`);
    const digest = signingDigest(requestDomain, JSON.stringify(signed.request));
    if (!isWellFormed || !verifierOf(digest, signed.signature)(signed.key)) {
      throw new Damage(position, "the command does not match its signature");
    }
    if (signed.request.realm !== realm)
      throw new Damage(position, "the command was signed for another realm");
    count++;
  }
  return count;
}

function sameContents(ours: State, theirs: State): boolean {
  return [...new Set([...ours.tableNames(), ...theirs.tableNames()])].map(table).every((each) => {
    for (const [key, value] of ours.entries(each)) {
      if (JSON.stringify(value) !== JSON.stringify(theirs.get(each, key))) return false;
    }
    return ours.size(each) === theirs.size(each);
  });
}
