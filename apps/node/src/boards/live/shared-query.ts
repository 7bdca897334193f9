import type { Change } from "#authority/board/live/changes";
import type { InterestIndex } from "#authority/board/live/interest-index";
import type { Interest } from "#authority/board/live/interests";
import { type FindInput, LiveQuery } from "#authority/board/live/query";
import type { Result } from "#authority/board/live/result";
import type { Asker } from "#authority/board/workspace";
import type { Snapshot } from "#authority/machine";
import { refusalFor } from "#authority/replica/result";
import type { Failure } from "#protocol/board/errors";
import type { Task } from "#protocol/task";
import { weigh } from "#state/table";
import type { Charge } from "../../admission.ts";
import { failureOf } from "../request.ts";
import { encodeEvent } from "./events.ts";

/** Whose query it is. */
export type Viewer = Omit<Asker, "limits" | "hold">;

/** What a query needs of its board. */
export interface Host {
  index: InterestIndex<SharedQuery>;
  limits: Asker["limits"];
  /** How many there have been on the node, of each kind. */
  refreshes: Record<"run" | "patch", number>;
  /** Each query has been told of the changes up to here. */
  position: number;
  /** Runs `work` at the latest state, once every query has been told of the changes that led to it. */
  atLatest(isCostly: boolean, work: (snapshot: Snapshot) => Task): Promise<Failure | undefined>;
  inTurns<Value>(task: Task<Value>): Promise<Value>;
  /** Large events have a share of their own, so that readers who leave them unread cannot take that of the results. */
  openCharge(share: "live" | "behind", released?: () => void): Charge;
  forget(query: SharedQuery): void;
}

/** All that a reader keeps of a result that it has been sent. It releases the charge. */
export interface Seen extends Pick<Result, "digest" | "outline"> {
  charge: Charge;
}

export interface Event {
  bytes: Buffer;
  /** The result that it leads to. */
  seen: Seen;
  /** Lets go of the bytes, which leaves them empty. */
  release(): void;
}

const queryOverheadBytes = 2048;
const noBytes = Buffer.alloc(0);
const smallEventBytesMax = 64 * 1024;

/** One query on this node, for all its readers. They pull from it, so one that nobody is ready to read costs no refresh. */
export class SharedQuery {
  readonly readers = new Set<() => void>();
  /** With `replaced`, its readers must ask the board for their query again. */
  ending: Failure | "replaced" | undefined;
  readonly #host: Host;
  readonly #query: LiveQuery;
  readonly #viewer: Viewer;
  readonly #ownBytes: number;
  #charge: Charge | undefined;
  #restingBytes = 0;
  #indexed: Interest[] = [];
  #seen: Seen | undefined;
  #refreshedAt = 0;
  #refreshing: Promise<void> | undefined;
  /** Those that some reader is sending, by what they lead from and to. */
  readonly #events = new Map<string, { bytes: Promise<Buffer>; charge: Charge }>();

  constructor(
    host: Host,
    readonly key: string,
    input: FindInput,
    viewer: Viewer,
  ) {
    this.#host = host;
    this.#query = new LiveQuery(input);
    this.#viewer = viewer;
    this.#ownBytes = queryOverheadBytes + weigh([input, viewer]);
  }

  get isCurrent(): boolean {
    return this.#query.isCurrent;
  }

  get digest(): string | undefined {
    return this.#seen?.digest;
  }

  /** The latest position at which its result is known to hold. */
  get watermark(): number {
    return this.isCurrent ? this.#host.position : this.#refreshedAt;
  }

  note(interest: Interest, change: Change): void {
    const wasCurrent = this.isCurrent;
    this.#query.note(interest, change);
    try {
      this.#charge?.raiseTo(this.#restingBytes + this.#query.notedBytes);
    } catch (error) {
      this.end(failureOf(refusalFor(error)));
    }
    if (wasCurrent && !this.isCurrent) this.#wake();
  }

  refresh(): Promise<void> {
    this.#refreshing ??= this.#host
      .atLatest(this.#query.mustRun, (snapshot) => this.#refreshAt(snapshot))
      .then((failure) => {
        this.#refreshing = undefined;
        if (failure) this.end(failure);
      });
    return this.#refreshing;
  }

  *#refreshAt(snapshot: Snapshot): Task {
    if (this.ending) return;
    const host = this.#host;
    const working = host.openCharge("live");
    try {
      const hold = (bytes: number): void => working.add(bytes);
      const kind = yield* this.#query.refresh(snapshot, { ...this.#viewer, limits: host.limits, hold });
      host.refreshes[kind]++;
    } finally {
      working.release();
    }
    if (this.ending) return;
    this.#refreshedAt = snapshot.position;
    const { digest, outline } = this.#query.result as Result;
    this.#letGo();
    this.#charge = host.openCharge("live");
    this.#seen = { digest, outline, charge: host.openCharge("live") };
    this.#restingBytes = this.#ownBytes + this.#query.bytes;
    try {
      this.#charge.add(this.#restingBytes);
      this.#seen.charge.add(outline.length);
    } catch (error) {
      return this.end(failureOf(refusalFor(error)));
    }

    const [old, interests] = [this.#indexed, this.#query.interests];
    if (old === interests) return;
    this.#indexed = interests;
    for (const interest of old) yield host.index.delete(interest);
    for (const interest of interests) if (!this.ending) yield host.index.add(interest, this);
  }

  /** Brings a reader from what it has, which may be only a digest, to the present result. Throws `Refused`. */
  async eventFrom(had: { digest: string; outline?: string } | undefined): Promise<Event> {
    const { watermark } = this;
    const [result, seen] = [this.#query.result as Result, this.#seen as Seen];
    const outline = had?.digest === seen.digest ? seen.outline : had?.outline;
    const name = `${outline === undefined ? "" : had?.digest} ${watermark}`;
    let event = this.#events.get(name);
    if (event) event.charge.hold();
    else {
      let large: Charge | undefined;
      const charge = this.#host.openCharge("live", () => {
        large?.release();
        this.#events.delete(name);
      });
      const hold = (bytes: number): void => {
        if (bytes > smallEventBytesMax) large = this.#host.openCharge("behind");
        (large ?? charge).add(bytes);
      };
      event = { bytes: this.#host.inTurns(encodeEvent(result, watermark, outline, hold)), charge };
      this.#events.set(name, event);
    }
    const { bytes, charge } = event;
    seen.charge.hold();
    try {
      const own: Event = {
        bytes: await bytes,
        seen,
        release() {
          own.bytes = noBytes;
          charge.release();
        },
      };
      return own;
    } catch (error) {
      seen.charge.release();
      charge.release();
      throw error;
    }
  }

  leave(wake: () => void): void {
    this.readers.delete(wake);
    if (this.readers.size === 0) this.end("replaced");
  }

  end(ending: Failure | "replaced"): void {
    if (this.ending) return;
    this.ending = ending;
    for (const interest of this.#indexed.splice(0)) this.#host.index.delete(interest);
    this.#letGo();
    this.#host.forget(this);
    this.#wake();
  }

  #letGo(): void {
    this.#charge?.release();
    this.#seen?.charge.release();
    this.#charge = this.#seen = undefined;
  }

  #wake(): void {
    for (const wake of this.readers) wake();
  }
}
