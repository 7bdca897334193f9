import type { Machine } from "#authority/machine";
import { machines } from "#authority/machines";
import { Damage, parseRecords, replayEntry } from "#authority/replica/replay";
import { type Entry, emptyHead, type Head, partsOf } from "#journal/entry";
import { finish } from "#protocol/task";
import { emptyState } from "#state/manifest";
import type { Draft, State, Total } from "#state/state";
import type { Need } from "#state/stored-table";
import { table } from "#state/table";
import { withLoads } from "#storage/hold";
import type { Loader } from "#storage/loader";

/** Applies entries to a state with a node's own steps. Their changes stay in memory. */
export class Replay {
  readonly #machine: Machine<unknown>;

  constructor(
    readonly loader: Loader,
    public state = emptyState(loader.storage.resources.cache),
    public head: Head = emptyHead,
  ) {
    this.#machine = machines[loader.storage.log.kind];
  }

  /** With `recounts`, the totals come from the rows, whatever the entry's note says. */
  async apply(entry: Entry, recounts = false): Promise<Draft> {
    const { loader } = this;
    const state = await withLoads(
      loader,
      async () => {
        const draft = this.state.fork();
        await loader.storage.run(replayEntry(this.#machine, draft, this.head, entry, recounts));
        return draft;
      },
      () => this.#rowsReplacedBy(entry),
    );
    this.state = state;
    this.head = entry.head;
    return state;
  }

  /** Applies an entry, and holds its note to the rows. Nodes believe the note. */
  async audit(entry: Entry): Promise<void> {
    const before = this.state;
    const after = await this.apply(entry, true);
    const { note } = partsOf(entry);
    if (note === undefined) return;
    const believed = new Map<string, Total>();
    for (const [name] of after.totals()) believed.set(name, totalOf(before, name));
    for (const total of totalsIn(note, entry)) believed.set(total[0], total);
    for (const [name, total] of believed) {
      if (String(total) !== String(totalOf(after, name)))
        throw new Damage(entry.first, `the entry's note has the wrong totals for the table ${name}`);
    }
  }

  /**
   * Without these in hand, a large entry would be begun again for each block that it misses. They are only a hint, so
   * a record that misses or fails ends them.
   */
  #rowsReplacedBy(entry: Entry): (Need | undefined)[] {
    const draft = this.state.fork();
    draft.keepsTotals = false;
    try {
      for (const { record, position } of finish(parseRecords(this.#machine, entry)))
        finish(this.#machine.apply(draft, record, position));
    } catch {}
    return draft.totals().flatMap(([name]) => {
      const changes = draft.changesSince(table(name), this.head.position) ?? [];
      return changes.map(([key]) => this.state.needForRow(table(name), key));
    });
  }
}

function totalOf(state: State, name: string): Total {
  return [name, state.size(table(name)), state.bytes(table(name))];
}

function totalsIn(note: string, { first }: Entry): Total[] {
  try {
    return JSON.parse(note);
  } catch {
    throw new Damage(first, "the entry's note cannot be parsed");
  }
}
