import { resourceAction } from "#protocol/transit/authorization";
import { transitLimits } from "#protocol/transit/limits";
import type { BlockDescriptor, BlockEntry, Entry } from "#protocol/transit/resources";
import type { Page } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import { lifetime } from "../context.ts";
import { pad } from "../keys.ts";
import { keysEver, type Revision, type Space, valueAt } from "../resources/contents.ts";
import { type Version, valueBlocks, views } from "../tables.ts";
import { isRejection, type Rejection, reject } from "../transaction.ts";
import { type Candidate, type Paging, paginate } from "./pages.ts";
import type { Found, Reading, Selector } from "./reading.ts";
import { visibleResource } from "./resources.ts";

type Selection = Pick<Selector<"entries">, "keys" | "prefix" | "after" | "limit">;

/** With the longest keys, this many descriptors and a full body in base64 still fit one response. */
const pageBlocksMax = 64;

/** Each key takes several seeks, so a page looks at fewer of them than it does at other rows. */
const pageKeysMax = 1024;

function pagingOfKeys(limit: number): Omit<Paging, "after"> {
  let keys = 0;
  return { limit, isSpent: () => ++keys === pageKeysMax };
}

function* select<Item>(
  state: Tables,
  at: Revision,
  space: Space,
  selection: Selection,
  view: (key: string, value: Version["value"]) => Item,
): Iterable<Candidate<Item>> {
  const named = [...new Set(selection.keys)].sort().filter((key) => key > (selection.after ?? ""));
  for (const key of selection.keys.length > 0 ? named : keysEver(state, at.id, space, selection)) {
    const value = valueAt(state, at, space, key);
    yield [key, value === undefined ? undefined : view(key, value)];
  }
}

export function entriesAt(state: Tables, at: Revision, selection: Selection): Page<Entry> {
  const entries = select(state, at, "entries", selection, (key, value) => ({ key, value: value as string }));
  return paginate(entries, pagingOfKeys(selection.limit));
}

/** The page is the same with or without its bytes, so it stops where they would not fit. */
export function blocksAt(state: Tables, at: Revision, selection: Selection): Page<BlockEntry> {
  const blocks = select(state, at, "blocks", selection, (key, value) => ({
    key,
    descriptor: value as BlockDescriptor,
  }));
  return paginate(blocks, pagingOfKeys(Math.min(selection.limit, pageBlocksMax)), {
    bytesMax: transitLimits.bulkBytesMax,
    bytesOf: ({ descriptor }) => descriptor.length,
  });
}

function revisionOf(reading: Reading, selector: Selector<"entries">): Revision | Rejection {
  const resource = visibleResource(reading, selector.resource, resourceAction.read);
  if (isRejection(resource)) return resource;
  let { revision } = resource;
  if (selector.view !== null) {
    const view = reading.state.get(views, pad(resource.id) + selector.view);
    const life = view ? lifetime(view.expiresAt, reading.interval) : "over";
    if (!view || life !== "live") return reject(life === "over" ? "ViewNotFound" : "TimeUncertain");
    revision = view.revision;
  }
  return (selector.revision ?? revision) === revision ? { id: resource.id, revision } : reject("CutExpired");
}

export function readEntries(reading: Reading, selector: Selector<"entries">): Found<"entries"> {
  const at = revisionOf(reading, selector);
  return isRejection(at)
    ? at
    : { body: { ...entriesAt(reading.state, at, selector), revision: at.revision } };
}

export function readBlockEntries(
  reading: Reading,
  selector: Selector<"block_entries">,
): Found<"block_entries"> {
  const at = revisionOf(reading, selector);
  if (isRejection(at)) return at;
  const page = blocksAt(reading.state, at, selector);
  return { body: { ...page, revision: at.revision }, blocks: page.items.map(({ descriptor }) => descriptor) };
}

/** A digest is learnt only from a value that refers to it, or from the bytes themselves. */
export function readValueBlocks(
  { state, rights }: Reading,
  { digests }: Selector<"value_blocks">,
): Found<"value_blocks"> {
  if (rights.anywhere === 0) return reject("AccessDenied");
  const blocks: BlockDescriptor[] = [];
  for (const digest of digests) {
    const block = state.get(valueBlocks, digest);
    if (!block) return reject("ValueNotFound");
    blocks.push({ digest, length: block.length });
  }
  return { body: { items: blocks.map((descriptor) => ({ descriptor })) }, blocks };
}
