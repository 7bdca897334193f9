import type { Past } from "#authority/board/checks";
import type { MutationRequest } from "#authority/board/decide";
import { stepsOf } from "#authority/board/judge";
import type { BoardRecord } from "#authority/board/record";
import { positionOf } from "#authority/board/tables";
import type { Overlay } from "#authority/machine";
import type { Positioned } from "#authority/replica/replay";
import type { Refusal } from "#authority/replica/result";
import type { Task } from "#protocol/task";
import { weigh } from "#state/table";
import type { BoardRequest } from "./request.ts";

/** A check that would need more is told that it is too late. */
const recordsMax = 10_000;
const bytesMax = 16 * 1024 * 1024;

/** The earliest watermark of the checks that only history can judge, if there are any. */
export function earliestBareCheck(requests: MutationRequest[]): number | undefined {
  let earliest: number | undefined;
  for (const { mutation } of requests) {
    for (const step of mutation.procedure === "mutate.batch" ? stepsOf(mutation) : []) {
      if (step.kind !== "check" || step.unchangedSince === undefined || step.count?.eq !== undefined)
        continue;
      earliest = Math.min(earliest ?? step.unchangedSince, step.unchangedSince);
    }
  }
  return earliest;
}

/** A board's latest records, kept up to date for one request until it is closed. */
export class RecentRecords {
  readonly close: () => void;
  readonly #request: BoardRequest;
  readonly #records = new Map<number, BoardRecord>();
  #bytes = 0;

  constructor(request: BoardRequest) {
    this.#request = request;
    this.close = request.replica.listen(({ records = [], bytes }) => {
      if (this.#hasRoomFor(bytes))
        for (const { position, record } of records) this.#records.set(position, record);
    });
  }

  async loadAfter(watermark: number): Promise<Refusal | undefined> {
    const { replica, charge } = this.#request;
    const head = await replica.read();
    if (head.kind === "refused") return head;
    const { state, position: through } = head.reply;
    let after = Math.max(positionOf(state, watermark), through - recordsMax);
    const self = this;
    function* take(page: Positioned<BoardRecord>[] | undefined): Task<boolean> {
      for (const { position, record } of page ?? []) {
        const bytes = weigh(record);
        if (!self.#hasRoomFor(bytes)) return false;
        yield charge.add(bytes);
        self.#records.set(position, record);
        after = position;
      }
      return page !== undefined;
    }
    while (after < through) {
      const page = await replica.reads.history({ after, through }, take);
      if (page.kind === "refused") return page;
      if (!page.reply) break;
    }
    return undefined;
  }

  /** With those of the append in the making. */
  pastOf(overlay: Overlay<BoardRecord>): Past {
    return (after) => {
      const records: BoardRecord[] = [];
      const durable = overlay.position - overlay.records.length;
      for (let position = after + 1; position <= durable; position++) {
        const record = this.#records.get(position);
        if (!record) return undefined;
        records.push(record);
      }
      return records.concat(
        overlay.records.filter(({ position }) => position > after).map(({ record }) => record),
      );
    };
  }

  #hasRoomFor(bytes: number): boolean {
    this.#bytes += bytes;
    return this.#bytes <= bytesMax;
  }
}
