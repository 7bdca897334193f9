import { z } from "zod";
import { transitLimits } from "./limits.ts";
import {
  counter,
  deadline,
  digest,
  empty,
  instant,
  key,
  list,
  listOf,
  name,
  nonce,
  oneOf,
  orNull,
  pageOf,
  paging,
  positive,
  prefix,
  value,
} from "./values.ts";

export const blockDescriptor = z
  .strictObject({ digest, length: z.int().min(0).max(transitLimits.blockBytesMax) })
  .meta({ id: "BlockDescriptor" });
export type BlockDescriptor = z.output<typeof blockDescriptor>;

/** A null descriptor deletes. A resource's blocks and its entries have separate keys. */
export const blockWrite = z.strictObject({ resource: name, key, descriptor: orNull(blockDescriptor) });
export type BlockWrite = z.output<typeof blockWrite>;

export const resourceChanges = {
  /** Revisions that must still hold, or the command is `StaleResource`. */
  expects: listOf(z.strictObject({ resource: name, revision: counter }), 16),
  /** A null value deletes the entry. */
  writes: listOf(z.strictObject({ resource: name, key, value: orNull(value) }), transitLimits.turnWritesMax),
};

export const resourceCommands = {
  /** These three need the resource's `write`. */
  create_resource: z.strictObject({ resource: name, nonce }),
  delete_resource: z.strictObject({ resource: name, nonce }),
  /** Writes entries outside any turn. */
  write: z.strictObject({ ...resourceChanges, nonce }),
  /** Needs the resource's `write` and the process's `inspect`. It grants nothing. */
  associate: z.strictObject({ resource: name, pid: positive, linked: z.boolean().default(true), nonce }),
  /** Needs the resource's `write`. Pins it as it now is, which must be at `revision` if that is given. */
  retain: z.strictObject({
    resource: name,
    view: name,
    revision: orNull(counter),
    expires: orNull(deadline),
    nonce,
  }),
  release: z.strictObject({ resource: name, view: name, nonce }),
};

/** With `keys`, those of them that exist. Otherwise the keys that have `prefix`. Either way in key order. */
const selection = { keys: listOf(key, 64), prefix: prefix.default(""), ...paging };

/** Reads the retained `view`, or else the present. `CutExpired` if that is not at a given `revision`. */
const contents = z.strictObject({
  resource: name,
  view: orNull(name),
  revision: orNull(counter),
  ...selection,
});

export const resourceQueries = {
  /** The resources that the caller may `inspect`. */
  resources: z.strictObject({ prefix: prefix.default(""), ...paging }),
  /** These two need the resource's `inspect`. */
  resource: name,
  views: z.strictObject({ resource: name, ...paging }),
  /** The links for which the caller may `inspect` both ends. */
  associations: z.strictObject({ of: oneOf("AssociationEnd", { resource: name, pid: positive }), ...paging }),
  /** These need the resource's `read`. */
  entries: contents,
  /** On `/v1/blocks`, `blocks` is the bytes of the page's descriptors, joined in order. */
  block_entries: contents,
  /** Leases a snapshot of these resources. The caller chooses the id; opening it again gives the same one. */
  open_snapshot: z.strictObject({ id: name, resources: list(name).min(1).max(16) }),
  /** Renews the lease or, with `finish`, ends it. A finishing read can be repeated, and takes the control hint. */
  snapshot_read: z.strictObject({
    id: name,
    resource: name,
    of: z.enum(["entries", "blocks"]).default("entries"),
    ...selection,
    finish: z.boolean().default(false),
  }),
  /** Needs only a live key. Takes the control hint. An id that was never opened is closed for good too. */
  close_snapshot: z.strictObject({ id: name }),
};

/** `revision` starts above any that a deleted resource had, or at 0. Each turn or `write` that writes adds 1. */
const resourceInfo = z.strictObject({ resource: name, revision: counter, entries: counter, blocks: counter });
export type ResourceInfo = z.output<typeof resourceInfo>;

const entry = z.strictObject({ key, value });
export type Entry = z.output<typeof entry>;
const blockEntry = z.strictObject({ key, descriptor: blockDescriptor });
export type BlockEntry = z.output<typeof blockEntry>;

export const resourceBodies = {
  resources: pageOf(resourceInfo),
  resource: resourceInfo,
  views: pageOf(z.strictObject({ view: name, revision: counter, expires_at: instant.nullable() })),
  associations: pageOf(z.strictObject({ resource: name, pid: positive })),
  entries: pageOf(entry).extend({ revision: counter }),
  block_entries: pageOf(blockEntry).extend({ revision: counter }),
  open_snapshot: z.strictObject({ cut: positive }),
  /** Only the list that was asked for has items. */
  snapshot_read: z.strictObject({
    cut: positive,
    entries: z.array(entry),
    blocks: z.array(blockEntry),
    next: z.string().nullable(),
  }),
  close_snapshot: empty,
};
