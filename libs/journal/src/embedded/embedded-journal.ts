import type { Entry, Head } from "../entry.ts";
import { asUnavailable, Declined, failedAppend, sealedAppend } from "../failures.ts";
import type {
  AppendOptions,
  AppendOutcome,
  Checkpoint,
  Installation,
  Journal,
  Lease,
  LeaseId,
  LeaseOpening,
  LeaseTerms,
  ListedLog,
  LogId,
  LogKind,
  LogPage,
  LogRead,
  Retention,
} from "../journal.ts";
import { explainChangedMarker, installationOf, type Marker, markerText } from "../marker.ts";
import { commitCheckpoint, stageChunk, trimStep } from "./checkpoints.ts";
import { append, listLogs, quarantine, read, releaseClaim } from "./entries.ts";
import { LeaseSlot, oldestLeasedPosition } from "./leases.ts";
import { keyOf } from "./log-state.ts";
import { markerKey, type Table, type Transaction, type View } from "./table.ts";

/** The journal over an ordered table. Each call is one transaction, which begins by checking the marker. */
export class EmbeddedJournal implements Journal {
  readonly installation: Installation;
  private readonly markerText: string;

  constructor(
    private readonly table: Table,
    private readonly marker: Marker,
    private readonly now: () => number,
  ) {
    this.installation = installationOf(marker);
    this.markerText = markerText(marker);
  }

  async append(log: LogId, expected: Head, entry: Entry, options: AppendOptions): Promise<AppendOutcome> {
    if (this.marker.status === "sealed") return sealedAppend();
    return this.change((tx) => append(tx, log, { expected, entry, options }, this.now())).catch(failedAppend);
  }

  releaseClaim(log: LogId, writer: string): Promise<void> {
    return this.change((tx) => releaseClaim(tx, log, writer));
  }

  read(log: LogId, after: number, bytesMax: number): Promise<LogRead> {
    return this.look((view) => read(view, log, after, bytesMax));
  }

  quarantine(log: LogId, confirmed: Head, reason: string): Promise<void> {
    return this.change((tx) => quarantine(tx, log, confirmed, reason));
  }

  stageChunk(
    log: LogId,
    { id, position }: { id: string; position: number },
    index: number,
    bytes: Buffer,
  ): Promise<boolean> {
    return this.change((tx) => stageChunk(tx, log, { id, position, index, bytes }, this.now()));
  }

  readChunk(log: LogId, checkpointId: string, index: number): Promise<Buffer | undefined> {
    return this.look((view) => view.get(keyOf("chunk", log, checkpointId, index)));
  }

  commitCheckpoint(log: LogId, checkpoint: Checkpoint): Promise<boolean> {
    return this.change((tx) => commitCheckpoint(tx, log, checkpoint));
  }

  readCheckpoint(log: LogId): Promise<Checkpoint | undefined> {
    return this.look((view) => view.get(keyOf("checkpoint", log)));
  }

  async trim(log: LogId, keep: Retention, eraseThrough: number): Promise<void> {
    let hasMore = true;
    while (hasMore) hasMore = await this.change((tx) => trimStep(tx, log, keep, eraseThrough));
  }

  readBlobs(log: LogId, keys: readonly string[]): Promise<(Buffer | undefined)[]> {
    return this.look((view) => keys.map((key) => view.get<Buffer>(keyOf("blob", log, key))));
  }

  openLease(log: LogId, id: LeaseId, cut: Omit<Lease, "status">, terms: LeaseTerms): Promise<LeaseOpening> {
    return this.change((tx) => new LeaseSlot(tx, log, id, terms, this.now()).open(cut));
  }

  renewLease(log: LogId, id: LeaseId, terms: LeaseTerms): Promise<Lease | undefined> {
    return this.change((tx) => new LeaseSlot(tx, log, id, terms, this.now()).renew());
  }

  closeLease(log: LogId, id: LeaseId, terms: LeaseTerms): Promise<Lease | "exhausted"> {
    return this.change((tx) => new LeaseSlot(tx, log, id, terms, this.now()).close());
  }

  oldestLeasedPosition(log: LogId): Promise<number | undefined> {
    return this.look((view) => oldestLeasedPosition(view, log, this.now()));
  }

  listLogs(kind: LogKind, page: LogPage): Promise<ListedLog[]> {
    return this.look((view) => listLogs(view, kind, page));
  }

  time(): Promise<number> {
    return this.look(() => this.now());
  }

  ping(): Promise<void> {
    return this.look(() => undefined);
  }

  close(): Promise<void> {
    return this.table.close();
  }

  private checked<Checked extends View>(view: Checked): Checked {
    const found = view.get<string>(markerKey);
    if (found !== this.markerText) throw new Declined(explainChangedMarker(this.marker, found));
    return view;
  }

  private async look<Result>(look: (view: View) => Result): Promise<Result> {
    try {
      return this.table.read((view) => look(this.checked(view)));
    } catch (error) {
      throw asUnavailable(error);
    }
  }

  private async change<Result>(change: (transaction: Transaction) => Result): Promise<Result> {
    try {
      return await this.table.write((transaction) => change(this.checked(transaction)));
    } catch (error) {
      throw asUnavailable(error);
    }
  }
}
