import { randomUUID } from "node:crypto";
import { boardMachine } from "#authority/board/machine";
import { factsOf } from "#authority/board/tables";
import { incarnationEntry, positionBeyond } from "#authority/replica/incarnation";
import type { Entry } from "#journal/entry";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { decompress } from "#state/block";
import type { Segment } from "#state/segment";
import { objectsOf, type Pointer, pointerOf, type Root } from "#storage/checkpoint";
import { epochOf, Upload } from "#storage/log-objects";
import { mergeRuns } from "#storage/merge";
import { type BackupSummary, readBackup } from "./backup-file.ts";
import { commandStorage, firstCheckpoint } from "./log-storage.ts";
import { segmentsByObject } from "./objects.ts";
import { entryOf, type Part, type PartOf } from "./parts.ts";
import { withRemedy } from "./problems.ts";
import { incarnationTime } from "./repair.ts";
import { StateBuilder } from "./state-builder.ts";
import { otherPlace } from "./target.ts";

/** Builds a board's state from its parts, with its segments under new names. Its history is left out. */
class BoardCopy {
  /** In format 2 there is none until the segments are stored, and the entries wait. */
  builder: StateBuilder | undefined;
  readonly #waiting: Entry[] = [];
  #root: Root | undefined;
  #segments = new Map<string, Segment[]>();

  constructor(
    private readonly upload: Upload,
    readonly opening: PartOf<"log">,
  ) {
    if (!pointerOf(opening.checkpoint)) this.builder = new StateBuilder(upload, opening.checkpoint);
  }

  async take(part: Part): Promise<void> {
    const { checkpoint } = this.opening;
    if (part.type === "chunk") await this.builder?.takeChunk(part.bytes);
    if (part.type === "entry" && part.first > (checkpoint?.head.position ?? 0))
      this.#waiting.push(entryOf(part));
    if (part.type === "object") await this.#takeObject(part);
    if (part.type === "end")
      this.builder ??= new StateBuilder(this.upload, checkpoint, (this.#root as Root).manifest);
    if (this.builder) for (const entry of this.#waiting.splice(0)) await this.builder.apply(entry);
  }

  async #takeObject({ name, bytes }: PartOf<"object">): Promise<void> {
    const [rootName, , size = 0] = pointerOf(this.opening.checkpoint)?.root ?? [];
    if (name === rootName) {
      this.#root = JSON.parse(String(decompress(bytes, size))) as Root;
      this.#segments = segmentsByObject({ ...this.#root, archive: undefined });
    }
    // The record of a restore may be in the tail, and it names these.
    if (this.#root?.job?.objects.includes(name)) await this.upload.putAs(name, bytes);
    const segments = this.#segments.get(name);
    if (!segments) return;
    const object = await this.upload.put("segments", bytes);
    for (const segment of segments) segment.object = object;
  }
}

async function copyBoard(
  path: string,
  board: string,
  upload: Upload,
): Promise<{ builder: StateBuilder; trimmedThrough: number; backup: BackupSummary }> {
  let copy: BoardCopy | undefined;
  let isInside = false;
  let absence = "has no such board";
  const backup = await readBackup(path, async (part) => {
    if ("log" in part) isInside = part.log.kind === "board" && part.log.name === board;
    if (!isInside) return;
    if (part.type === "omitted") absence = `leaves it out, as it was ${part.reason}`;
    if (part.type === "log") copy = new BoardCopy(upload, part);
    await copy?.take(part);
  });
  if (copy?.builder?.replay.head.position)
    return { builder: copy.builder, trimmedThrough: copy.opening.start.position, backup };
  throw new OperatorError(`cannot restore board ${board}: ${path} ${absence}`);
}

/** Brings one board into a serving store. It appears whole or not at all, and only if its new id is unused. */
export async function restoreBoard(
  path: string,
  store: Store,
  { board, as, objects }: { board: string; as: string; objects?: string | undefined },
): Promise<{ backup: BackupSummary; position: number }> {
  const misplaced = otherPlace(store.installation, objects);
  if (misplaced) throw new OperatorError(`cannot restore board ${board} into this store: ${misplaced}`);
  const log: LogId = { kind: "board", name: as };
  const inUse = withRemedy(new OperatorError(`board ${as} is in use`), "chooseUnusedId");
  if ((await store.journal.read(log, 0, 0)).head.position > 0) throw inUse;

  const storage = commandStorage(store, log);
  // A board whose keys were removed has left objects, and a node may still be sweeping below their epochs.
  const left = await store.objects.list(log);
  const upload = new Upload(
    storage,
    left.reduce((epoch, name) => Math.max(epoch, epochOf(name) + 2 || 0), 0),
  );
  try {
    const { builder, trimmedThrough, backup } = await copyBoard(path, board, upload);
    const { replay } = builder;
    const at = await incarnationTime(store);
    const highest = Math.max(backup.positionMax, store.installation.restored?.position ?? 0);
    const position = positionBeyond(highest, at);
    await builder.apply(incarnationEntry(replay.head, randomUUID(), { position, at }));
    if (factsOf(replay.state).dropped)
      throw new OperatorError(`cannot restore board ${board}: it was dropped before ${path} was made`);

    let { manifest, summary } = await builder.finish();
    // The backup has caught the erasure of an earlier drop unfinished, and the copy will bear no sign of that.
    if (boardMachine.eraseThrough(replay.state) > trimmedThrough && manifest.runs.length > 0) {
      const run = await mergeRuns(upload, manifest, manifest.runs, () => true);
      manifest = { ...manifest, runs: run?.segments.length ? [run] : [] };
    }
    const checkpoint = await firstCheckpoint(upload, replay.head, { manifest, history: [], summary });
    const takeBack = upload.entrust();
    if (!(await store.startLogAt(log, replay.head, checkpoint))) {
      takeBack();
      throw inUse;
    }
    // No checkpoint has ever named the others, so no reader needs them.
    const named = objectsOf({ manifest, history: [] }).add((pointerOf(checkpoint) as Pointer).root[0]);
    takeBack((name) => !named.has(name));
    return { backup, position };
  } finally {
    await upload.abandon();
  }
}
