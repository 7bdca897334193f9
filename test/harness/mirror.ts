import { expect } from "vitest";
import type { Board } from "#client/board/board";
import { rowsOf } from "#worker/bridges/parts";
import { startLoad } from "./load.ts";

/** Inserts, updates and deletes a few dozen rows. */
export function churn(board: Board) {
  return startLoad(4, async (n) => {
    const id = `${(n * 7) % 40}`;
    const written = await (n % 5 === 0
      ? board.delete([id])
      : board.insert([{ id, n }], { onConflict: "replace" }));
    expect(written).toMatchObject({ outcome: "accepted" });
  });
}

/** A copy of a board's items, kept as the manual says: query, follow the feed, and query again on a resync or a change of schema. */
export class Mirror {
  watermark = 0;
  taken = 0;
  applied = 0;
  /** Each gap or repeat. */
  readonly faults: string[] = [];
  private items = new Map<string, { id: string; _seq: number }>();
  private streamAt = 0;

  private constructor(private readonly board: Board) {}

  static async of(board: Board) {
    const mirror = new Mirror(board);
    await mirror.reread();
    mirror.streamAt = mirror.watermark;
    return mirror;
  }

  async take({ event, data }: { event?: string; data: ReturnType<typeof JSON.parse> }) {
    this.taken++;
    if (event === "resync") {
      this.streamAt = data.from;
      return this.reread();
    }
    if (event !== "change" || data.seq <= this.streamAt) return void this.faults.push(JSON.stringify(data));
    this.streamAt = data.seq;
    if (data.seq <= this.watermark) return;

    // A rename, a retype or a filled default changes rows, and the feed does not show them.
    if (data.kind === "schema") return this.reread();
    for (const { entity, id, row, before } of rowsOf(data)) {
      if (entity !== "items") continue;
      if (this.items.get(id)?._seq !== before?._seq) this.faults.push(`a gap before ${data.seq}`);
      if (row) this.items.set(id, row);
      else this.items.delete(id);
    }
    this.watermark = data.seq;
    this.applied++;
  }

  rows() {
    return [...this.items.keys()].sort().map((id) => this.items.get(id));
  }

  private async reread() {
    const { rows, watermark } = await this.board.query<{ id: string; _seq: number }>(
      "SELECT * FROM {{items}}",
    );
    this.items = new Map(rows.map((row) => [row.id, row]));
    this.watermark = watermark;
  }
}
