import { crc32 } from "node:zlib";
import type { Checkpoint, Journal, LogId } from "#journal/journal";
import type { ObjectStore } from "#objects/object-store";
import { decompress } from "#state/block";
import { pointerOf, type Root } from "#storage/checkpoint";
import type { World } from "../world/world.ts";

export interface StorageViolation {
  lie: "object lost" | "not erased" | "not collected";
  detail: string;
}

/** Looks at what is stored, past every link and cache, each time that a commit or a deletion changes it. */
export class StorageAudit {
  readonly violations: StorageViolation[] = [];
  /** A failover can take a trim back. */
  everTrimmedThrough = 0;

  constructor(
    private readonly world: World,
    private readonly journal: Journal,
    readonly objects: ObjectStore,
  ) {
    const { commitCheckpoint, trim } = journal;
    const { delete: remove } = objects;
    journal.commitCheckpoint = async (log, checkpoint, replaces) => {
      const isTaken = await commitCheckpoint(log, checkpoint, replaces);
      if (isTaken) world.trace?.(`the checkpoint is at ${checkpoint.head.position}: ${checkpoint.manifest}`);
      else world.count("commit refused");
      await this.checkNamedObjects(log);
      return isTaken;
    };
    journal.trim = async (log, through) => {
      await trim(log, through);
      const { trimmedThrough, head } = await journal.read(log, 0, 0);
      if (trimmedThrough > this.everTrimmedThrough && trimmedThrough === head.position)
        world.count("log left only its head");
      this.everTrimmedThrough = Math.max(this.everTrimmedThrough, trimmedThrough);
    };
    objects.delete = async (log: LogId, names) => {
      await remove(log, names);
      world.count("objects deleted", names.join(" "));
      await this.checkNamedObjects(log);
    };
  }

  /** Every object that the journal's checkpoint names must exist. */
  async checkNamedObjects(log: LogId): Promise<void> {
    const { named, stored } = await this.#survey(log);
    const lost = named.filter((name) => !stored.includes(name));
    if (lost.length > 0) this.#found("object lost", `the checkpoint names ${lost}`);
  }

  /** For a drop that has been acknowledged: nothing may be left of what was stored before its record. */
  async checkErased(log: LogId, position: number, earlier: string[]): Promise<void> {
    const left = (await this.objects.list(log)).filter((name) => earlier.includes(name));
    if (left.length > 0) this.#found("not erased", `the drop at ${position} left ${left}`);
    const { trimmedThrough } = await this.journal.read(log, 0, 0);
    if (trimmedThrough < position) this.#found("not erased", `the entries after ${trimmedThrough} are left`);
  }

  /** What a log that is at rest should no longer have. */
  async leftovers(log: LogId): Promise<string[]> {
    const { named, stored } = await this.#survey(log);
    const { trimmedThrough, head } = await this.journal.read(log, 0, 0);
    const entries = trimmedThrough < head.position ? [`the entries after ${trimmedThrough}`] : [];
    return [...entries, ...stored.filter((name) => !named.includes(name) && !name.endsWith(".marker"))];
  }

  async #survey(log: LogId) {
    const { checkpoint } = await this.journal.read(log, 0, 0);
    return { named: await this.#namedBy(log, checkpoint), stored: await this.objects.list(log) };
  }

  /** It walks the root itself, so that it shares no mistake with the collector. */
  async #namedBy(log: LogId, checkpoint: Checkpoint | undefined): Promise<string[]> {
    const pointer = pointerOf(checkpoint);
    if (!pointer) return [];
    const [name, , size, crc] = pointer.root;
    const bytes = await this.objects.get(log, name);
    if (bytes && crc32(bytes) !== crc) this.#found("object lost", `the root ${name} is damaged`);
    if (!bytes || crc32(bytes) !== crc) return [name];
    const { manifest, history, archive, job }: Root = JSON.parse(String(decompress(bytes, size)));
    const { parts = [], points = [], events = [] } = archive ?? {};
    for (const part of parts) {
      const stored = await this.objects.get(log, part.object);
      const stretch = stored && JSON.parse(String(decompress(stored, part.size)));
      history.push(...(stretch?.history ?? []));
      points.push(...(stretch?.points ?? []));
    }
    const segments = [...manifest.runs, ...events].flatMap((run) => run.segments);
    return [
      name,
      ...[...segments, ...history, ...parts].map((each) => each.object),
      ...points.flatMap(({ root, holds }) => [...(root?.slice(0, 1) ?? []), ...holds] as string[]),
      ...(job?.objects ?? []),
    ];
  }

  #found(lie: StorageViolation["lie"], detail: string): void {
    this.violations.push({ lie, detail: `at ${this.world.now.toFixed(2)} ms, ${detail}` });
  }
}
