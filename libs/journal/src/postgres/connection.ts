import type { ConnectionOptions } from "node:tls";
import pg from "pg";
import type { Endpoint, PostgresAddress } from "../address.ts";
import { Declined } from "../failures.ts";
import { JournalUnavailable } from "../journal.ts";
import { Exchange, type Parameter } from "./exchange.ts";
import { faultOf, isServerError } from "./refusals.ts";

export const applicationName = "lakefront";

export interface ConnectionTerms {
  address: PostgresAddress;
  tls: ConnectionOptions | undefined;
  timeoutMs: number;
}

/**
 * One connection, which never reconnects and is used by one caller at a time. It leaves nothing in its session, not
 * even a prepared statement, so a pooler may give each transaction to another server process.
 */
export class Connection {
  private readonly client: pg.Client;
  private dropReason: Error | undefined;
  private warning: string | undefined;

  constructor(
    endpoint: Endpoint,
    private readonly terms: ConnectionTerms,
  ) {
    const { username, password, database } = terms.address;
    this.client = new pg.Client({
      ...endpoint,
      user: username,
      password,
      database,
      ssl: terms.tls ? { ...terms.tls } : false,
      application_name: applicationName,
      keepAlive: true,
    });
    this.client.on("error", (error) => this.drop(error));
    // The code, unlike the severity, is the same in every language. Class 00 is for mere notices.
    this.client.on("notice", ({ code, message }) => {
      if (!code?.startsWith("00")) this.warning ??= String(message);
    });
  }

  get isDropped(): boolean {
    return this.dropReason !== undefined;
  }

  async connect(): Promise<void> {
    await this.timed(() => this.client.connect());
  }

  /** Throws an error of the server's as it came. */
  async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    return (await this.timed(() => this.client.query(text, values))).rows;
  }

  /**
   * Sends a statement that commits, and answers its one value if the commit is known to have waited for the standbys
   * that are named. Throws the statement's own error as it came, and `Declined` if nothing was sent.
   */
  async commit(text: string, values: Parameter[]): Promise<{ value: string; standbyNames: string }> {
    this.warning = undefined;
    // Emptying this setting ends a commit's wait without a warning. A session sees that only in its next statement.
    const statements = [{ text, values }, { text: "SHOW synchronous_standby_names" }];
    const { answers, error } = await this.timed(() => this.client.query(new Exchange(statements)).ended);
    if (this.warning !== undefined) {
      const message = `the commit may be on no standby, since PostgreSQL warned: ${this.warning}`;
      throw new JournalUnavailable(message, { fault: "journal_replicas" });
    }
    if (error) throw answers.length === 0 ? this.explained(error) : this.unanswered(error);
    const [value, standbyNames] = answers as [string, string];
    return { value, standbyNames };
  }

  /** Whatever is in flight then ends with no outcome. */
  drop(reason: Error): void {
    this.dropReason ??= reason;
    this.client.connection.stream.destroy();
  }

  private async timed<Result>(send: () => Promise<Result>): Promise<Result> {
    if (this.dropReason) throw new Declined(this.dropReason.message, { fault: faultOf(this.dropReason) });
    const { timeoutMs } = this.terms;
    const timer = setTimeout(() => this.drop(new Error(`no answer in ${timeoutMs} ms`)), timeoutMs);
    try {
      return await send();
    } catch (error) {
      throw this.explained(error as Error);
    } finally {
      clearTimeout(timer);
    }
  }

  /** An error that came while nothing was in flight, or after the statement's answer, is not the statement's own. */
  private explained(error: Error): Error {
    return isServerError(error) && error !== this.dropReason ? error : this.unanswered(error);
  }

  /** Never `Declined`, though the reason for dropping the connection may be. */
  private unanswered(error: Error): JournalUnavailable {
    this.drop(error);
    const reason = this.dropReason as NodeJS.ErrnoException;
    // A failure on every address of a host has a code and no message.
    return new JournalUnavailable(reason.message || String(reason.code), {
      cause: reason,
      fault: faultOf(reason),
    });
  }
}
