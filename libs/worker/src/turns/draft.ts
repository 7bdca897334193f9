import type { Realm } from "#client/transit/realm";
import type { BlockWrite } from "#protocol/transit/resources";
import type { TurnOutput } from "#protocol/transit/turns";

/** What one run of a handler has asked for. None of it exists until the turn is committed. */
export class Draft {
  readonly outputs: TurnOutput[] = [];
  /** These two are keyed by `slotOf`, so the last write of a key wins. */
  readonly writes = new Map<string, { resource: string; key: string; value: string | null }>();
  readonly blocks = new Map<string, BlockWrite & { bytes: Uint8Array | undefined }>();
  /** The revision of each resource from before the handler first read it. */
  readonly revisions = new Map<string, Promise<number>>();
  retires = false;
  isOver = false;
  /** Commits the process's earlier turns first, so that a read sees what they wrote. */
  readonly realmForReading: () => Promise<Realm>;

  constructor(realmForReading: () => Promise<Realm>) {
    this.realmForReading = realmForReading;
  }

  /** Returns itself, unless whatever were added now would be lost. */
  open(): this {
    if (this.isOver)
      throw new Error("this turn is over: its handler has returned, thrown or run out of time");
    return this;
  }
}

/** Neither a resource's name nor a key can hold a NUL. */
export function slotOf(resource: string, key: string): string {
  return `${resource}\0${key}`;
}
