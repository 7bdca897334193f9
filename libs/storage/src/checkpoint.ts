// A checkpoint of format 2. The journal holds a small pointer, which names one object: the root.
import type { Head } from "#journal/entry";
import type { Checkpoint } from "#journal/journal";
import { emptyManifest, type Manifest } from "#state/manifest";
import { type LogStorage, ObjectDamaged, type Packed, readPacked, shortId } from "./log-objects.ts";

/** The entries of positions above `after`, through `through`, whose payloads have so many `bytes`. */
export interface HistoryPage extends Packed {
  after: number;
  through: number;
  bytes: number;
}

/** Names every object that a log needs. */
export interface Root {
  /** Of the machine whose tables these are. */
  definition: string;
  manifest: Manifest;
  /** In order and unbroken, up to the manifest's position. */
  history: HistoryPage[];
  /** Tells apart two flushes of one position, which a failover allows. Merges keep it. */
  flushId?: string;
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
}

type RootAddress = [object: string, length: number, size: number, crc: number];

/** Checkpoints of format 1 have the versions 1 and 2. */
export const pointerVersion = 3;

export interface Pointer extends Summary {
  version: typeof pointerVersion;
  root: RootAddress;
  /** Rises with each commit. Work names its objects by the epoch in which it began. */
  epoch: number;
  /** No commit may add an object of a lower epoch. */
  floor: number;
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

/** The root's own object is not among them. */
export function objectsOf({ manifest, history }: Pick<Root, "manifest" | "history">): Set<string> {
  return new Set(
    [...manifest.runs.flatMap(({ segments }) => segments), ...history].map(({ object }) => object),
  );
}
