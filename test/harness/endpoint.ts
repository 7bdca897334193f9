import type { Change } from "#protocol/board/changes";
import { header } from "#protocol/headers";

export interface CallOptions {
  /** Replaces the endpoint's own token. `null` sends none. */
  token?: string | null;
  /** These replace the headers that are set here. */
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

/** Raw HTTP to a node or a router, with no retry, so that a test sees each reply as it was sent. */
export class Endpoint {
  constructor(
    readonly url: string,
    public token?: string,
  ) {}

  /** Marks the call idempotent when its input has a key, as a client must. A string is sent as it is. */
  async rpc(board: string, procedure: string, input: object | string, options: CallOptions = {}) {
    const { token = this.token, signal } = options;
    const response = await fetch(`${this.url}/rpc/${procedure}`, {
      method: "POST",
      signal,
      headers: {
        "content-type": "application/json",
        [header.board]: board,
        ...(token && { authorization: `Bearer ${token}` }),
        ...(typeof input === "object" && "idempotencyKey" in input && { [header.idempotent]: "1" }),
        ...options.headers,
      },
      body: typeof input === "string" ? input : JSON.stringify(input),
    });
    const { status, headers } = response;
    return {
      status,
      headers,
      body: JSON.parse(await response.text()),
      outcome: headers.get(header.outcome),
      servedBy: headers.get(header.servedBy),
    };
  }

  /** The value of a call that must succeed. */
  async value(board: string, procedure: string, input: object, options: CallOptions = {}) {
    const { status, body } = await this.rpc(board, procedure, input, options);
    if (body.status !== "ok") throw new Error(`${procedure} answered ${status} ${JSON.stringify(body)}`);
    return body.value;
  }

  /** The rows of a query, in which `{{items}}` names the entity `items`. */
  async query(board: string, sql: string) {
    const entities = new Set(Array.from(sql.matchAll(/\{\{(\w+)\}\}/g), (match) => match[1]));
    const tables = [...entities].map((entity) => ({ token: entity, entity }));
    return (await this.value(board, "query.execute", { sql, tables })).rows;
  }

  /** The whole change feed. Fails if part of it has been trimmed. */
  async changes(board: string, after = 0): Promise<Change[]> {
    const changes: Change[] = [];
    for (;;) {
      const page = await this.value(board, "changes.read", { after: changes.at(-1)?.seq ?? after });
      if (page.resync) throw new Error(`the feed of ${board} was trimmed through ${page.resync.from}`);
      if (page.changes.length === 0) return changes;
      changes.push(...page.changes);
    }
  }

  async health() {
    return JSON.parse(await (await fetch(`${this.url}/health`)).text());
  }

  /** The sum of the samples of a metric that have these labels. Fails if there is no such metric. */
  async metric(name: string, labels: Record<string, string> = {}): Promise<number> {
    const lines = (await (await fetch(`${this.url}/metrics`)).text()).split("\n");
    const families = [name, name.replace(/_(count|sum|bucket)$/, "")];
    if (!lines.some((line) => families.some((family) => line.startsWith(`# TYPE ${family} `)))) {
      throw new Error(`${this.url} has no metric ${name}`);
    }
    const pairs = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
    return lines
      .map((line) => line.split(/[{},]| (?=\S+$)/))
      .filter((parts) => parts[0] === name && pairs.every((pair) => parts.includes(pair)))
      .reduce((sum, parts) => sum + Number(parts.at(-1)), 0);
  }
}
