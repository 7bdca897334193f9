import { randomUUID } from "node:crypto";
import { boardMachine } from "#authority/board/machine";
import { factsOf } from "#authority/board/tables";
import { incarnationEntry, positionBeyond } from "#authority/replica/incarnation";
import type { LogId, LogKind } from "#journal/journal";
import type { JournalSettings } from "#journal/open";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { clockSkewMsMax } from "#protocol/conditions";
import { type BackupSummary, readBackup } from "./backup-file.ts";
import { Replay } from "./log-parts.ts";
import { type PartOf, partOf, Tally } from "./parts.ts";
import { clocksDisagree, withRemedy } from "./problems.ts";
import { incarnationTime } from "./repair.ts";
import { Target } from "./target.ts";

export interface Restored {
  installation: string;
  backup: BackupSummary;
  tally: Tally;
  kinds: Set<LogKind>;
  omitted: PartOf<"omitted">[];
}

/**
 * Fills an empty store. The file is read twice, so that a damaged one never touches the store. Each log begins
 * its new incarnation when a node first loads it, as do the logs that the backup never knew.
 */
export async function restore(path: string, settings: JournalSettings): Promise<Restored> {
  const tally = new Tally();
  const kinds = new Set<LogKind>();
  const omitted: Restored["omitted"] = [];
  const backup = await readBackup(path, (part) => {
    tally.take(part);
    if (part.type === "log") kinds.add(part.log.kind);
    if (part.type === "omitted") omitted.push(part);
  });

  return Target.use(settings, async (target) => {
    const at = Date.now();
    const restored = { at, position: positionBeyond(backup.positionMax, at) };
    const marker = await target.claim({ origin: `backup:${backup.digest}`, restored }, settings.installation);
    // A store tells its time only once it has a marker, which by then holds the time of this restore.
    const aheadMs = (marker.restored?.at ?? at) - (await target.backend.open(marker).time());
    if (aheadMs > clockSkewMsMax) throw clocksDisagree(aheadMs, "empty the store, and run this again");
    try {
      await target.fill(marker, async (take) => {
        const { digest } = await readBackup(path, take);
        if (digest !== backup.digest) throw new OperatorError(`${path} changed while it was being read`);
      });
    } catch (error) {
      throw withRemedy(error, "repeat");
    }
    return { installation: marker.id, backup, tally, kinds, omitted };
  });
}

async function boardIn(path: string, board: string): Promise<{ replay: Replay; backup: BackupSummary }> {
  const replay = new Replay("board");
  let isInside = false;
  let absence = "has no such board";
  const backup = await readBackup(path, (part) => {
    if ("log" in part) isInside = part.log.kind === "board" && part.log.name === board;
    if (!isInside) return;
    if (part.type === "omitted") absence = `leaves it out, as it was ${part.reason}`;
    replay.take(part);
  });
  if (replay.head.position === 0)
    throw new OperatorError(`cannot restore board ${board}: ${path} ${absence}`);
  if (factsOf(replay.state).dropped) {
    throw new OperatorError(`cannot restore board ${board}: it was dropped before ${path} was made`);
  }
  return { replay, backup };
}

/** Brings one board into a serving store. It appears whole or not at all, and only if its new id is unused. */
export async function restoreBoard(
  path: string,
  store: Store,
  { board, as }: { board: string; as: string },
): Promise<{ backup: BackupSummary; position: number }> {
  const log: LogId = { kind: "board", name: as };
  const inUse = withRemedy(new OperatorError(`board ${as} is in use`), "chooseUnusedId");
  if ((await store.journal.read(log, 0, 0)).head.position > 0) throw inUse;

  const { replay, backup } = await boardIn(path, board);
  const at = await incarnationTime(store);
  const position = positionBeyond(
    Math.max(backup.positionMax, store.installation.restored?.position ?? 0),
    at,
  );
  replay.take(partOf(incarnationEntry(replay.head, randomUUID(), { position, at })));
  const label = { id: randomUUID(), definition: boardMachine.definition };
  const staged = await stageCheckpoint(store, log, replay, label);
  if (!staged || !(await store.startLogAt(log, replay.head, staged.checkpoint))) throw inUse;
  return { backup, position };
}
