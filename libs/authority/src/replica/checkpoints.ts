import type { Checkpoint } from "#journal/journal";
import { epochAt, nothingStored, pointerOf, readRoot, type Stored } from "#storage/checkpoint";
import type { Knowledge } from "#storage/committer";
import { type LogStorage, ObjectGone } from "#storage/log-objects";
import { unsupportedCheckpoint } from "./format-1.ts";

/** The latest checkpoint that this node knows a log to have. Its state may still lie on an earlier one. */
export class Checkpoints implements Knowledge {
  latest: Stored;
  readonly #storage: LogStorage;
  readonly #definition: string;
  readonly #changed: () => void;
  #following: Promise<void> | undefined;

  constructor(storage: LogStorage, definition: string, changed: () => void) {
    this.#storage = storage;
    this.#definition = definition;
    this.#changed = changed;
    this.latest = nothingStored(definition);
  }

  committed(stored: Stored): void {
    this.latest = stored;
    this.#changed();
  }

  /** Of a checkpoint that is not of format 2, nothing is read. */
  async read(checkpoint: Checkpoint | undefined): Promise<Stored> {
    const pointer = pointerOf(checkpoint);
    if (!checkpoint || !pointer) return nothingStored(this.#definition, checkpoint);
    const { latest } = this;
    const isKnown = latest.pointer?.root[0] === pointer.root[0];
    const root = isKnown
      ? latest.root
      : await readRoot(this.#storage, pointer.root, checkpoint.head.position);
    if (root.definition !== this.#definition)
      throw unsupportedCheckpoint(checkpoint, `${pointer.version}, ${root.definition}`);
    return { checkpoint, pointer, root };
  }

  /** Takes note of what a read of the journal found, which may be older than `latest`. No request waits for it. */
  notice(checkpoint: Checkpoint | undefined): void {
    if (checkpoint?.id === this.latest.checkpoint?.id || this.#following) return;
    if ((pointerOf(checkpoint)?.epoch ?? 0) <= epochAt(this.latest)) return;
    this.#following = this.read(checkpoint)
      .then((stored) => (epochAt(stored) > epochAt(this.latest) ? this.committed(stored) : undefined))
      .catch(() => {})
      .finally(() => {
        this.#following = undefined;
      });
  }

  /** Takes the journal's word, even for an earlier checkpoint, which a failover can bring back. */
  async refresh(): Promise<void> {
    const { store, log } = this.#storage;
    for (let gone: string | undefined; ; ) {
      const before = this.latest;
      const { checkpoint } = await store.journal.read(log, 0, 0);
      if (checkpoint?.id === before.checkpoint?.id) return;
      try {
        const stored = await this.read(checkpoint);
        if (this.latest === before || epochAt(stored) > epochAt(this.latest)) this.committed(stored);
        return;
      } catch (error) {
        if (!(error instanceof ObjectGone) || gone === checkpoint?.id) throw error;
        gone = checkpoint?.id;
      }
    }
  }
}
