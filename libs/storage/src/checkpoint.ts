// A checkpoint of format 2. The journal holds a small pointer, which names one object: the root.
import type { Head } from "#journal/entry";
import type { Checkpoint } from "#journal/journal";
import { emptyManifest, type Manifest, type Run } from "#state/manifest";
import { type LogStorage, ObjectDamaged, type Packed, readPacked, shortId } from "./log-objects.ts";

/** The entries of positions above `after`, through `through`, whose payloads have so many `bytes`. */
export interface HistoryPage extends Packed {
  after: number;
  through: number;
  bytes: number;
}

/** A state that is kept, so that any position up to the next such point can be reached by a short replay. */
export interface RestorePoint {
  position: number;
  /** No record up to `position` is later than this. */
  at: number;
  /** Of a root that has its manifest. The empty state has none. */
  root?: RootAddress | undefined;
  /** All that it names is of a lower epoch. */
  epoch: number;
  purgedAt?: number | undefined;
  /** The archive's `uploaded` at that time. */
  uploaded: number;
  /** Objects that it or an earlier point needs, and that the manifest lost while this was the latest. */
  holds: string[];
}

/** What points are searched by. */
export type Place = Pick<RestorePoint, "position" | "at" | "purgedAt" | "uploaded">;

/** Some restore points, and the pages from the first of them to the next point after the last. */
export interface Stretch {
  points: RestorePoint[];
  history: HistoryPage[];
}

/** A stretch in an object of its own, so that a root stays small however long the archive is. */
export interface ArchivePart extends Packed, Place {
  after: number;
  through: number;
  /** The time of the point after its first. */
  secondAt: number;
}

/** What a board keeps beside its recent pages, so that its past can be read. */
export interface Archive {
  /** The oldest first, as are the points. */
  parts: ArchivePart[];
  /** With the root's pages, they are the latest stretch. */
  points: RestorePoint[];
  /** See events.ts. The newest first. */
  events: (Run & { through: number })[];
  /** No record up to the manifest's position is later than this. */
  at: number;
  /** The bytes ever committed beside it, with its points' roots. What came after a point bounds what the point keeps. */
  uploaded: number;
}

/** What a job that works on objects has stored. Each flush keeps it for as long as that job runs. */
export interface JobObjects {
  began: number;
  /** By the place of a segment in its source, where its copy lies. */
  copies: Record<string, [object: string, offset: number]>;
  objects: string[];
}

/** Names every object that a log needs, some of them through the parts of its archive. */
export interface Root {
  /** Of the machine whose tables these are. */
  definition: string;
  manifest: Manifest;
  /** In order and unbroken, up to the manifest's position. */
  history: HistoryPage[];
  /** Tells apart two flushes of one position, which a failover allows. Merges keep it. */
  flushId?: string;
  archive?: Archive | undefined;
  /** Rises whenever anything but a flush changes the pages or the archive. */
  historyRevision?: number | undefined;
  job?: JobObjects | undefined;
}

/** What can be learnt of a log at its checkpoint without loading it. */
export interface Summary {
  dropped?: true | undefined;
  /** When it next has something to do by itself, in epoch milliseconds. */
  dueAt?: number | undefined;
  /** Each count is absent while it is 0. Of a realm: its blocked processes, and the stops of its bridges. */
  blocked?: number | undefined;
  stops?: number | undefined;
  /** Blobs that are still to be taken from the journal. */
  blobsLeft?: number | undefined;
  /** How long its history is kept, if it has a setting of its own. */
  historyMs?: number | undefined;
}

export type RootAddress = [object: string, length: number, size: number, crc: number];

/** Checkpoints of format 1 have the versions 1 and 2. */
export const pointerVersion = 3;

export interface Pointer extends Summary {
  version: typeof pointerVersion;
  root: RootAddress;
  /** Rises with each commit. Work names its objects by the epoch in which it began. */
  epoch: number;
  /** No commit may add an object of a lower epoch. */
  floor: number;
  /** The time from which the oldest of the archive ages, if it holds anything. */
  agesFrom?: number | undefined;
  /** Objects below the floor that this root does not name have been garbage since `at`. See collector.ts. */
  mark?: { at: number; position: number; root: RootAddress; uploads?: number };
}

/** A log's checkpoint, read. With no pointer, it has none of format 2 yet. */
export interface Stored {
  checkpoint?: Checkpoint;
  pointer?: Pointer;
  root: Root;
}

export function nothingStored(definition: string, checkpoint?: Checkpoint): Stored {
  return { checkpoint, root: { definition, manifest: emptyManifest, history: [] } };
}

export function epochAt({ pointer }: Stored): number {
  return pointer?.epoch ?? 0;
}

/** Undefined unless the checkpoint is of format 2. */
export function pointerOf(checkpoint: Checkpoint | undefined): Pointer | undefined {
  try {
    const pointer = JSON.parse(checkpoint?.manifest ?? "{}");
    return pointer.version === pointerVersion ? pointer : undefined;
  } catch {
    return undefined;
  }
}

export function checkpointFor(storage: LogStorage, head: Head, pointer: Pointer): Checkpoint {
  return { id: shortId(storage), head, manifest: JSON.stringify(pointer) };
}

export function addressOf({ object, length, size, crc }: Packed): RootAddress {
  return [object, length, size, crc];
}

export async function readRoot(storage: LogStorage, address: RootAddress, position: number): Promise<Root> {
  const [object, length, size, crc] = address;
  const root: Root = JSON.parse(String(await readPacked(storage, { object, offset: 0, length, size, crc })));
  if (root.manifest.position !== position) throw new ObjectDamaged(object, "is of another position");
  return root;
}

export function objectsIn(runs: readonly Run[]): Set<string> {
  return new Set(runs.flatMap(({ segments }) => segments.map(({ object }) => object)));
}

export function objectsOfStretch({ points, history }: Stretch): string[] {
  return [
    ...history.map(({ object }) => object),
    ...points.flatMap(({ root, holds }) => (root ? [root[0], ...holds] : holds)),
  ];
}

/** Without the root's own object, and without those that only the parts of its archive name. */
export function objectsOf(root: Pick<Root, "manifest" | "history" | "archive" | "job">): Set<string> {
  const { parts = [], points = [], events = [] } = root.archive ?? {};
  return new Set([
    ...objectsIn([...root.manifest.runs, ...events]),
    ...objectsOfStretch({ points, history: root.history }),
    ...parts.map(({ object }) => object),
    ...(root.job?.objects ?? []),
  ]);
}
