import { decodeValue, encodeValue } from "#client/transit/json-values";
import type { Resource } from "#client/transit/resource";
import { describeBlock } from "#protocol/transit/blocks";
import { type Draft, slotOf } from "./draft.ts";

/** A resource within a turn. If anyone writes to it after the turn has read it, the handler runs again. */
export class TurnResource {
  readonly #draft: Draft;
  readonly #name: string;

  constructor(draft: Draft, name: string) {
    this.#draft = draft;
    this.#name = name;
  }

  async get<Value = unknown>(key: string): Promise<Value | undefined> {
    const written = this.#draft.writes.get(slotOf(this.#name, key));
    return written ? decodeValue(written.value ?? "", "the entry") : (await this.#pinned()).get<Value>(key);
  }

  /** Undefined deletes. */
  set(key: string, value: unknown): void {
    const resource = this.#name;
    const hex = value === undefined ? null : encodeValue(value, "the entry");
    this.#draft.open().writes.set(slotOf(resource, key), { resource, key, value: hex });
  }

  async block(key: string): Promise<Uint8Array | undefined> {
    const written = this.#draft.blocks.get(slotOf(this.#name, key));
    return written ? written.bytes?.slice() : (await this.#pinned()).block(key);
  }

  /** Undefined deletes. */
  setBlock(key: string, given: Uint8Array | undefined): void {
    if (given !== undefined && !(given instanceof Uint8Array)) throw new TypeError("a block is a Uint8Array");
    const resource = this.#name;
    const bytes = given && new Uint8Array(given);
    const descriptor = bytes ? describeBlock(bytes) : null;
    this.#draft.open().blocks.set(slotOf(resource, key), { resource, key, descriptor, bytes });
  }

  /** The revision is taken before any read, so if it still holds at the commit, every read saw it. */
  async #pinned(): Promise<Resource> {
    const { revisions, realmForReading } = this.#draft.open();
    const resource = (await realmForReading()).resource(this.#name);
    const revision = revisions.get(this.#name) ?? resource.info().then((info) => info.revision);
    revisions.set(this.#name, revision);
    await revision;
    return resource;
  }
}
