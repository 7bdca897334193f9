import { transitLimits } from "#protocol/transit/limits";
import type { BlockEntry, Entry, ResourceInfo } from "#protocol/transit/resources";
import type { Page } from "#protocol/transit/values";
import { checkOptions } from "../options.ts";
import { everyItem, type RealmApi } from "./api.ts";
import { decodeValue, encodeOrReject, encodeValue } from "./json-values.ts";
import type { Operations } from "./operations.ts";
import type { CommandOutcome } from "./outcomes.ts";
import { deadlineOf, type When } from "./process.ts";

interface Selection {
  keys?: string[];
  prefix?: string;
  after?: string | null;
  limit?: number;
}

export interface Block {
  key: string;
  bytes: Uint8Array;
}

/** Where a resource's contents are read from: the present, a retained view or a snapshot. */
interface Source {
  entries(selection: Selection): Promise<Page<Entry>>;
  blocks(selection: Selection): Promise<Page<Block>>;
}

const limit = transitLimits.pageItemsMax;

/** Entries as JSON, and blocks as bytes that were checked against their digests. */
export class Contents {
  readonly #source: Source;

  constructor(source: Source) {
    this.#source = source;
  }

  async get<Value = unknown>(key: string): Promise<Value | undefined> {
    const [entry] = (await this.#source.entries({ keys: [key] })).items;
    return entry && decodeValue<Value>(entry.value, "the entry");
  }

  async *entries<Value = unknown>(prefix = ""): AsyncGenerator<{ key: string; value: Value }> {
    for await (const { key, value } of everyItem((after) => this.#source.entries({ prefix, after, limit }))) {
      yield { key, value: decodeValue<Value>(value, "the entry") };
    }
  }

  async block(key: string): Promise<Uint8Array | undefined> {
    return (await this.#source.blocks({ keys: [key] })).items[0]?.bytes;
  }

  blocks(prefix = ""): AsyncGenerator<Block> {
    return everyItem((after) => this.#source.blocks({ prefix, after, limit }));
  }
}

function withBytes(entries: BlockEntry[], blocks: Uint8Array[], next: string | null): Page<Block> {
  return { items: entries.map(({ key }, index) => ({ key, bytes: blocks[index] as Uint8Array })), next };
}

function liveSource(api: RealmApi, resource: string, view: string | null): Source {
  return {
    entries: async (selection) => (await api.query("entries", { resource, view, ...selection })).body,
    async blocks(selection) {
      const { body, blocks } = await api.blocks("block_entries", { resource, view, ...selection });
      return withBytes(body.items, blocks, body.next);
    },
  };
}

/** A named store. Each page that is read shows the present; a view or a snapshot holds still. */
export class Resource extends Contents {
  readonly name: string;
  readonly #operations: Operations;
  readonly #api: RealmApi;

  constructor(api: RealmApi, operations: Operations, name: string) {
    super(liveSource(api, name, null));
    this.name = name;
    this.#operations = operations;
    this.#api = api;
  }

  create(): Promise<CommandOutcome> {
    return this.#operations.submit({ create_resource: { resource: this.name } });
  }

  delete(): Promise<CommandOutcome> {
    return this.#operations.submit({ delete_resource: { resource: this.name } });
  }

  async info(): Promise<ResourceInfo> {
    return (await this.#api.query("resource", this.name)).body;
  }

  /** Writes all the entries or none, at `revision` if that is given. Undefined deletes. Only turns write blocks. */
  async write(
    entries: Record<string, unknown>,
    options: { revision?: number } = {},
  ): Promise<CommandOutcome> {
    checkOptions("write", options, ["revision"]);
    const { revision } = options;
    const resource = this.name;
    const writes = [];
    for (const [key, entry] of Object.entries(entries)) {
      const value = entry === undefined ? null : encodeOrReject(() => encodeValue(entry, "the entry"));
      if (value !== null && typeof value !== "string") return value;
      writes.push({ resource, key, value });
    }
    return this.#operations.submit({
      write: { writes, expects: revision === undefined ? [] : [{ resource, revision }] },
    });
  }

  /** Pins the contents as they now are, until `release` or `expires`. */
  retain(view: string, expires?: When): Promise<CommandOutcome> {
    return this.#operations.submit({
      retain: { resource: this.name, view, expires: expires ? deadlineOf(expires) : null },
    });
  }

  release(view: string): Promise<CommandOutcome> {
    return this.#operations.submit({ release: { resource: this.name, view } });
  }

  view(view: string): Contents {
    return new Contents(liveSource(this.#api, this.name, view));
  }
}

/** A lease on some resources as they were at one position. Reads renew it. */
export class Snapshot {
  readonly id: string;
  readonly cut: number;
  readonly #api: RealmApi;

  constructor(api: RealmApi, id: string, cut: number) {
    this.id = id;
    this.cut = cut;
    this.#api = api;
  }

  resource(resource: string): Contents {
    const { id } = this;
    return new Contents({
      entries: async (selection) => {
        const { body } = await this.#api.query("snapshot_read", { id, resource, ...selection });
        return { items: body.entries, next: body.next };
      },
      blocks: async (selection) => {
        const selector = { id, resource, of: "blocks" as const, ...selection };
        const { body, blocks } = await this.#api.blocks("snapshot_read", selector);
        return withBytes(body.blocks, blocks, body.next);
      },
    });
  }

  async close(): Promise<void> {
    await this.#api.query("close_snapshot", { id: this.id });
  }
}
