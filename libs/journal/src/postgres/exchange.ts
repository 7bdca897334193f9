import type pg from "pg";

export type Parameter = string | Buffer;

/**
 * Statements that each answer one value, sent in one write and answered in one. A pooler gives them all to the same
 * server process. It is a query of `pg`'s, whose own would each take a round trip or a reply to themselves.
 */
export class Exchange implements pg.Submittable {
  /** The answers of the statements that came before any error. Those after it are not run. */
  readonly ended: Promise<{ answers: string[]; error?: Error }>;
  private readonly answers: string[] = [];
  private end!: (error?: Error) => void;

  constructor(private readonly statements: { text: string; values?: Parameter[] }[]) {
    this.ended = new Promise((resolve) => {
      this.end = (error) => resolve({ answers: this.answers, error });
    });
  }

  submit(connection: pg.Connection): void {
    connection.stream.cork();
    for (const { text, values } of this.statements) {
      connection.parse({ name: "", text, types: [] }, true);
      connection.bind({ values }, true);
      connection.execute(null, true);
    }
    connection.sync();
    connection.stream.uncork();
  }

  handleDataRow({ fields: [value] }: { fields: [string] }): void {
    this.answers.push(value);
  }

  handleCommandComplete(): void {}

  handleError(error: Error): void {
    this.end(error);
  }

  handleReadyForQuery(): void {
    this.end();
  }
}
