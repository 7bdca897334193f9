import { defaultEntity } from "#protocol/board/limits";
import type { StoredRow } from "#protocol/board/rows";
import type { Where } from "#protocol/board/where";
import type { JsonObject } from "#protocol/json";
import type { BoardLink } from "../link.ts";
import { type Live, type LiveOptions, type LiveResult, live } from "../live.ts";
import { own } from "../row-types.ts";
import { outboxLimits } from "./contents.ts";
import { type Edit, predict, type Search } from "./predict.ts";

type Result = LiveResult<StoredRow>;

/** A query that writes leave as it is hears of no later watermark. Behind this many, it asks, so that they can be forgotten. */
const unreachedMax = 64;

interface View {
  /** As the node has it, with a wider `select` than the caller's. */
  input: Search["input"];
  select: string[] | undefined;
  source: Live<StoredRow>;
  /** The node's latest result. */
  base?: Result;
  /** The watermark that the caller has asked for and not yet had. */
  wanted?: number | undefined;
  hasEnded?: boolean;
  isDue?: boolean;
  wake?(): void;
}

export interface OverlayOptions {
  link: BoardLink;
  signal: AbortSignal;
  /** Brings the overlay's edits up to date with what other tabs have stored. It does not throw. */
  refresh(): Promise<void>;
  claims(): JsonObject | undefined;
}

/** Lays an outbox's writes over its live queries, each write until the query's own result has it. */
export class Overlay {
  readonly #options: OverlayOptions;
  readonly #views = new Set<View>();
  #accepted: (Edit & { seq: number })[] = [];
  #pending: Edit[] = [];

  constructor(options: OverlayOptions) {
    this.#options = options;
    options.signal.addEventListener("abort", () => {
      for (const view of this.#views) this.#end(view);
    });
  }

  /** `accepted` are those that were pending at the last call. */
  update(accepted: (Edit & { seq: number })[], pending: Edit[]): void {
    this.#accepted.push(...accepted);
    this.#pending = pending;
    this.#changed();
  }

  live(input: Search["input"], options: LiveOptions): Live<StoredRow> {
    const { where, orderBy, select } = input;
    // A written row cannot be judged and placed without these.
    const needed = [...columnsOf(where), ...(orderBy ?? []).flatMap(Object.keys)];
    const widened = Array.isArray(select)
      ? { ...input, select: [...new Set([...select, ...needed])] }
      : input;
    const view: View = { input: widened, select, source: live(this.#options.link, widened, options) };
    const results = this.#results(view);
    const finish = results.return.bind(results);
    return Object.assign(results, {
      reach: (seq: number): void => {
        view.wanted = Math.max(view.wanted ?? 0, seq);
        wake(view);
      },
      // A generator's own `return` would wait behind a `next`.
      return: (): ReturnType<typeof finish> => {
        this.#end(view);
        return finish();
      },
    });
  }

  async *#results(view: View): AsyncGenerator<Result, void> {
    if (this.#options.signal.aborted) return;
    this.#views.add(view);
    const following = this.#follow(view);
    following.catch(() => {});
    let shown: Result | undefined;
    try {
      while (!view.hasEnded) {
        view.isDue = false;
        const result = view.base && this.#show(view, view.base, shown);
        if (result && result !== shown) {
          shown = result;
          yield result;
        }
        if (!view.isDue) await new Promise<void>((resolve) => (view.wake = resolve));
      }
      await following;
    } finally {
      this.#end(view);
    }
  }

  async #follow(view: View): Promise<void> {
    try {
      for await (const result of view.source) {
        // The result may hold a write that another tab has sent, and that this one would take to be unsent.
        await this.#options.refresh();
        view.base = result;
        this.#changed(view.input.entity);
      }
    } finally {
      this.#end(view);
    }
  }

  #end(view: View): void {
    view.hasEnded = true;
    this.#views.delete(view);
    void view.source.return();
    wake(view);
  }

  #changed(entity?: string): void {
    const views = [...this.#views];
    this.#accepted = this.#accepted
      .filter((edit) =>
        views.some(({ input, base }) => writesTo(edit, input.entity) && edit.seq > (base?.watermark ?? 0)),
      )
      .slice(-outboxLimits.writesMax);
    for (const view of views) if (entity === undefined || view.input.entity === entity) wake(view);
  }

  /** Returns `shown` if there is nothing new to show. */
  #show(view: View, base: Result, shown: Result | undefined): Result {
    const { link, claims } = this.#options;
    const { input, select, source, wanted } = view;
    const { entity } = input;
    const edits = [...this.#accepted, ...this.#pending].filter((edit) => writesTo(edit, entity));
    const others = [...this.#views].flatMap((other) =>
      other !== view && other.input.entity === entity && !other.input.select ? (other.base ?? []) : [],
    );
    const columns = own(link.schema?.entities, entity)?.columns;
    const predicted = predict({ input, columns, claims: claims() }, base, others, edits);

    const unreached = edits.flatMap(({ seq = 0 }) => (seq > base.watermark ? seq : []));
    // A prediction may be wrong, and then no difference would come to end it.
    if (unreached.length > (predicted === base ? unreachedMax : 0)) source.reach(Math.max(...unreached));
    const isReached = wanted !== undefined && wanted <= base.watermark;
    if (isReached) view.wanted = undefined;
    else if (wanted !== undefined) source.reach(wanted);

    const rows = reusing(shown?.rows, select ? predicted.rows.map(selecting(select)) : predicted.rows);
    const isSame =
      rows === shown?.rows && predicted.count === shown.count && predicted.cursor === shown.cursor;
    return isSame && !(isReached && shown.watermark < wanted) ? shown : { ...predicted, rows };
  }
}

function wake(view: View): void {
  view.isDue = true;
  view.wake?.();
}

function writesTo({ steps }: Edit, entity: string): boolean {
  return steps.some((step) => (step.entity ?? defaultEntity) === entity);
}

/** The columns of the row itself that a `where` tests. It may be malformed, which the node will say. */
function columnsOf(where: Where | undefined): string[] {
  return Object.entries(where ?? {}).flatMap(([key, given]) => {
    if (key === "$and" || key === "$or" || key === "$not")
      return ([given].flat() as Where[]).flatMap(columnsOf);
    return key === "$exists" ? [] : key;
  });
}

function selecting(select: string[]): (row: StoredRow) => StoredRow {
  const wanted = new Set(["id", "_seq", ...select]);
  return (row) => Object.fromEntries(Object.entries(row).filter(([name]) => wanted.has(name))) as StoredRow;
}

/** So that an unchanged row is the same object as before, and unchanged rows are the same array. */
function reusing(before: StoredRow[] | undefined, rows: StoredRow[]): StoredRow[] {
  if (!before || before === rows) return rows;
  const byId = new Map(before.map((row) => [row.id, row]));
  const reused = rows.map((row) => {
    const old = byId.get(row.id);
    return old && (old === row || JSON.stringify(old) === JSON.stringify(row)) ? old : row;
  });
  return reused.length === before.length && reused.every((row, at) => row === before[at]) ? before : reused;
}
