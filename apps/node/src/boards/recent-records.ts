import type { Past } from "#authority/board/checks";
import type { MutationRequest } from "#authority/board/decide";
import { stepsOf } from "#authority/board/judge";
import type { BoardRecord } from "#authority/board/record";
import { factsOf, positionOf } from "#authority/board/tables";
import type { Overlay, Snapshot } from "#authority/machine";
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

/** A board's records after a watermark, kept up to date for one request until it is closed. */
export class RecentRecords {
  readonly #request: BoardRequest;
  readonly #since: number;
  readonly #records = new Map<number, BoardRecord>();
  #bytes = 0;
  /** Whether they are no longer retained, or too large, which any node would find. */
  #isTooLate = false;
  #stopListening: (() => void) | undefined;

  constructor(request: BoardRequest, since: number) {
    this.#request = request;
    this.#since = since;
  }

  readonly close = (): void => this.#stopListening?.();

  async load(): Promise<Refusal | undefined> {
    const { replica, charge } = this.#request;
    const head = await replica.read();
    if (head.kind === "refused") return head;
    const { state, position: through } = head.reply;
    let after = positionOf(state, this.#since);
    if (failsAnyway(head.reply, after)) return undefined;
    this.#stopListening = replica.listen(({ records = [], bytes }) => {
      if (this.#hasRoomFor(bytes))
        for (const { position, record } of records) this.#records.set(position, record);
    });
    const self = this;
    function* take(page: Positioned<BoardRecord>[] | undefined): Task {
      self.#isTooLate ||= page === undefined;
      for (const { position, record } of page ?? []) {
        const bytes = weigh(record);
        if (!self.#hasRoomFor(bytes)) return;
        yield charge.add(bytes);
        self.#records.set(position, record);
        after = position;
      }
    }
    while (after < through && !this.#isTooLate) {
      const page = await replica.reads.history({ after, through }, take);
      if (page.kind === "refused") return page;
    }
    return undefined;
  }

  /**
   * Whether its checks would get the verdict that any node would give them. They would not if this node has stepped
   * over records by loading a checkpoint, or if an older check beside them has ended the loading.
   */
  canJudge(overlay: Overlay<BoardRecord>, request: MutationRequest): boolean {
    const since = earliestBareCheck([request]);
    if (since === undefined || (since === this.#since && this.#isTooLate)) return true;
    const after = positionOf(overlay.state, since);
    return failsAnyway(overlay, after) || this.pastOf(overlay)(after) !== undefined;
  }

  /** With those of the append in the making. */
  pastOf(overlay: Overlay<BoardRecord>): Past {
    return (after) => {
      if (failsAnyway(overlay, after)) return undefined;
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
    this.#isTooLate ||= this.#bytes > bytesMax;
    return !this.#isTooLate;
  }
}

/** Whether a check from this position fails whatever the records say. Those below the floor cannot be read. */
function failsAnyway({ state, position }: Snapshot, after: number): boolean {
  return after < factsOf(state).feedFloor || position - after > recordsMax;
}
