import { randomUUID } from "node:crypto";
import { boardMachine } from "#authority/board/machine";
import { factsOf } from "#authority/board/tables";
import { storeChanges } from "#authority/replica/flush";
import { incarnationEntry, positionBeyond } from "#authority/replica/incarnation";
import type { Entry } from "#journal/entry";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { decompress } from "#state/block";
import { emptyManifest, type Manifest } from "#state/manifest";
import type { Segment } from "#state/segment";
import { pointerOf, type Root } from "#storage/checkpoint";
import { Loader } from "#storage/loader";
import { epochOf, Upload } from "#storage/log-objects";
import { mergeRuns } from "#storage/merge";
import { type BackupSummary, readBackup } from "./backup-file.ts";
import { Conversion } from "./conversion.ts";
import { commandStorage, firstCheckpoint, stateOn } from "./log-storage.ts";
import { segmentsByObject } from "./objects.ts";
import { entryOf, type Part, type PartOf } from "./parts.ts";
import { withRemedy } from "./problems.ts";
import { incarnationTime } from "./repair.ts";
import { Replay } from "./replay.ts";
import { otherPlace } from "./target.ts";

/** Stores a board's segments under new names, and keeps the entries after its checkpoint. Its history is left out. */
class BoardCopy {
  readonly tail: Entry[] = [];
  readonly #conversion: Conversion | undefined;
  #manifest = emptyManifest;
  #segments = new Map<string, Segment[]>();

  constructor(
    private readonly upload: Upload,
    readonly opening: PartOf<"log">,
  ) {
    const { checkpoint } = opening;
    if (checkpoint && !pointerOf(checkpoint)) this.#conversion = new Conversion(upload, checkpoint);
  }

  async take(part: Part): Promise<void> {
    const { checkpoint } = this.opening;
    if (part.type === "chunk") await this.#conversion?.take(part.bytes);
    if (part.type === "entry" && part.first > (checkpoint?.head.position ?? 0)) this.tail.push(entryOf(part));
    if (part.type !== "object") return;
    const [rootName, , size = 0] = pointerOf(checkpoint)?.root ?? [];
    if (part.name === rootName) {
      const root: Root = JSON.parse(String(decompress(part.bytes, size)));
      this.#manifest = root.manifest;
      this.#segments = segmentsByObject(root);
    }
    const segments = this.#segments.get(part.name);
    if (!segments) return;
    const object = await this.upload.put("segments", part.bytes);
    for (const segment of segments) segment.object = object;
  }

  async manifest(): Promise<Manifest> {
    return (await this.#conversion?.finish())?.manifest ?? this.#manifest;
  }
}

async function copyBoard(
  path: string,
  board: string,
  upload: Upload,
): Promise<{ copy: BoardCopy; backup: BackupSummary }> {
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
  if (copy && (copy.opening.checkpoint || copy.tail.length > 0)) return { copy, backup };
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
  const loader = new Loader(storage);
  // A board whose keys were removed has left objects, and a node may still be sweeping below their epochs.
  const left = await store.objects.list(log);
  const upload = new Upload(
    storage,
    left.reduce((epoch, name) => Math.max(epoch, epochOf(name) + 2 || 0), 0),
  );
  try {
    const { copy, backup } = await copyBoard(path, board, upload);
    const copied = await copy.manifest();
    const replay = new Replay(loader, stateOn(storage, copied), copy.opening.checkpoint?.head);
    for (const entry of copy.tail) await replay.apply(entry);
    if (factsOf(replay.state).dropped)
      throw new OperatorError(`cannot restore board ${board}: it was dropped before ${path} was made`);

    const at = await incarnationTime(store);
    const highest = Math.max(backup.positionMax, store.installation.restored?.position ?? 0);
    const position = positionBeyond(highest, at);
    const state = await replay.apply(incarnationEntry(replay.head, randomUUID(), { position, at }));
    const { manifestOn, summary } = await storeChanges(upload, loader, boardMachine, { state, position });
    let manifest = manifestOn(copied) as Manifest;
    // The backup has caught the erasure of an earlier drop unfinished, and the copy will bear no sign of that.
    if (boardMachine.eraseThrough(state) > copy.opening.start.position && manifest.runs.length > 0) {
      const run = await mergeRuns(upload, manifest, manifest.runs, () => true);
      manifest = { ...manifest, runs: run?.segments.length ? [run] : [] };
    }
    const checkpoint = await firstCheckpoint(upload, replay.head, { manifest, history: [], summary });
    const takeBack = upload.entrust();
    if (await store.startLogAt(log, replay.head, checkpoint)) return { backup, position };
    takeBack();
    throw inUse;
  } finally {
    await upload.abandon();
  }
}
