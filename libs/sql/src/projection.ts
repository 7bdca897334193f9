import { availableParallelism } from "node:os";
import { setImmediate } from "node:timers/promises";
import { type Envelope, failure, ok } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import { foldName } from "#protocol/board/rows";
import { stringify } from "#protocol/stringify";
import { pastLimit } from "./failures.ts";
import type { Command, Parsed, Resources, View } from "./messages.ts";
import type { CommandEnd, Requester, Sandbox } from "./sandbox.ts";
import type { SqlSettings } from "./settings.ts";
import type { BoardSnapshot, EntitySnapshot } from "./source.ts";
import { freshTableBytes, type LoadedTable, planTable, type TablePlan } from "./table-plan.ts";

const MiB = 2 ** 20;
/** An empty DuckDB instance. */
const instanceBytes = 3 * MiB;
/** The memory limit moves in steps, so that most writes need not change it. */
const memoryStepBytes = 16 * MiB;
/** DuckDB scans one row group on one thread, so a smaller board has no use for more. */
const rowGroupRows = 122_880;
/** Enough to keep the engine busy while the node builds the next batch. */
const commandsInFlightMax = 3;
/** A millisecond or two of writing JSON. */
const stepsPerTurn = 2000;

export interface Job extends Requester {
  board: string;
  snapshot: BoardSnapshot;
  input: ParsedInput<"query.execute">;
  /** Asked before an entity is loaded. */
  mayLoad(): boolean;
}

export interface Run {
  /** `unreadable`: the snapshot threw `error`. After that, and after `loadDenied`, the database is still sound. */
  outcome: CommandEnd | { kind: "unreadable"; error: unknown } | { kind: "loadDenied" };
  /** Until a query starts, nothing that goes wrong is its fault. */
  started: boolean;
}

interface ProjectionEvents {
  resized(bytesChange: number): void;
  planned(kind: "load" | "update"): void;
}

let lastDatabase = 0;

/** The node's record of one board's database in one sandbox. */
export class Projection {
  readonly sandbox: Sandbox;
  readonly #database = ++lastDatabase;
  readonly #settings: SqlSettings;
  readonly #events: ProjectionEvents;
  readonly #tables = new Map<string, LoadedTable>();
  #resources: Resources = { memoryBytes: 0, threads: 1 };
  #turn: Promise<unknown> = Promise.resolve();
  /** Once a command has failed, what the database holds is unknown. */
  #fault: CommandEnd | undefined;
  #bytes = 0;

  constructor(sandbox: Sandbox, settings: SqlSettings, events: ProjectionEvents) {
    this.sandbox = sandbox;
    this.#settings = settings;
    this.#events = events;
  }

  /** Jobs take turns to move the tables to their snapshot and send their query. The queries then run side by side. */
  async run(job: Job): Promise<Run> {
    const turn = this.#turn.then(() => this.#start(job));
    this.#turn = turn.catch(() => {
      this.#fault = { kind: "broken", problem: "the node failed while preparing another query" };
    });
    const { started, outcome } = await turn;
    return { started, outcome: await outcome };
  }

  /** No job may be under way. */
  close(): void {
    this.#resize(0);
    void this.#send({ kind: "close" });
  }

  /** Only the engine process reads the SQL, so the node first asks it which entities that names. */
  async #start(job: Job): Promise<{ started: boolean; outcome: Run["outcome"] | Promise<CommandEnd> }> {
    const { snapshot, input } = job;
    const { resultRowsMax, resultBytesMax, sqlBoardBytesMax } = this.#settings;
    // This waits for a new process and its database, which must not count against the query's time.
    this.#fault ??= await this.#stream(this.#provide());
    if (this.#fault) return { started: false, outcome: this.#fault };
    const tables = await jsonText(input.tables);
    const reply = await this.#sendTimed({ kind: "parse", sql: input.sql, tables }, job);
    if (reply.kind !== "parsed") return { started: true, outcome: reply };
    const views = viewsOf(reply.parsed, snapshot);
    if (views.status === "error") return { started: true, outcome: { kind: "rejected", failure: views } };

    const named = new Map(
      views.value
        .filter(({ exists }) => exists)
        .map(({ entity }) => [entity, snapshot.entity(entity) as EntitySnapshot]),
    );
    if ([...named.values()].reduce((sum, entity) => sum + freshTableBytes(entity), 0) > sqlBoardBytesMax) {
      const failure = pastLimit("sqlBoardBytesMax", this.#settings);
      return { started: true, outcome: { kind: "rejected", failure } };
    }
    try {
      const end = await this.#moveTo(job, named);
      if (end?.kind === "loadDenied") return { started: true, outcome: end };
      this.#fault = end;
    } catch (error) {
      return { started: true, outcome: { kind: "unreadable", error } };
    }
    if (this.#fault) return { started: false, outcome: this.#fault };
    const params = await jsonText(input.params ?? []);
    if (job.signal?.aborted) return { started: false, outcome: { kind: "interrupted" } };
    const { sql, explain } = reply.parsed;
    const { watermark } = snapshot;
    const query = { sql, explain, views: views.value, params, watermark, resultRowsMax, resultBytesMax };
    return { started: true, outcome: this.#sendTimed({ kind: "query", query }, job) };
  }

  async #moveTo(
    { snapshot, mayLoad }: Job,
    named: Map<string, EntitySnapshot>,
  ): Promise<CommandEnd | { kind: "loadDenied" } | undefined> {
    let fault = await this.#stream(this.#drop((entity) => snapshot.storedName(entity) !== entity));
    let planned = 0;
    for (const [entity, wanted] of named) {
      if (fault) break;
      // Each plan may take some milliseconds, and a query may name a thousand entities.
      if (planned++ > 0) await setImmediate();
      const plan = await planTable(entity, this.#tables.get(entity), wanted);
      if (plan.kind === "load" && !mayLoad()) return { kind: "loadDenied" };
      if (plan.kind !== "keep") this.#events.planned(plan.kind);
      // No other board's copy should make room for rows that cannot be read.
      const opening = plan.kind === "load" ? await openingOf(plan) : [];
      this.#tables.set(entity, plan.table);
      if (plan.kind === "keep") continue;
      const isCrowded = this.#measure() > this.#settings.sqlBoardBytesMax;
      const drops = this.#drop((other) => isCrowded && !named.has(other));
      try {
        fault = await this.#stream(drops, this.#provide(), opening, plan.commands);
      } catch (error) {
        // It has only some of its rows.
        this.#fault = await this.#stream(this.#drop((other) => other === entity));
        throw error;
      } finally {
        await plan.commands.return();
      }
    }
    // Only now, since a second thread makes inserts a third costlier.
    const isLarge = this.#total(({ rowCount }) => rowCount) > rowGroupRows;
    const threads = isLarge ? Math.min(this.#settings.queryThreadsMax, availableParallelism()) : 1;
    return fault ?? this.#stream(this.#provide(threads));
  }

  /** Also accounts for the tables that stay. */
  #drop(isUnwanted: (table: string) => boolean): Command[] {
    const tables = [...this.#tables.keys()].filter(isUnwanted);
    for (const table of tables) this.#tables.delete(table);
    this.#resize(this.#measure());
    return tables.map((table) => ({ kind: "drop", table }));
  }

  /** Neither falls. Lowering the memory would fail while a running query still reads tables that have been dropped. */
  #provide(threadsWanted = 1): Command[] {
    const before = this.#resources;
    const memoryWanted =
      Math.ceil(this.#bytes / memoryStepBytes) * memoryStepBytes + this.#settings.queryMemoryBytesMax;
    if (memoryWanted <= before.memoryBytes && threadsWanted <= before.threads) return [];
    this.#resources = {
      memoryBytes: Math.max(memoryWanted, before.memoryBytes),
      threads: Math.max(threadsWanted, before.threads),
    };
    return [{ kind: "provide", resources: this.#resources }];
  }

  /** Returns the first outcome that is not a success. */
  async #stream(...work: (Command[] | TablePlan["commands"])[]): Promise<CommandEnd | undefined> {
    const inFlight: Promise<CommandEnd>[] = [];
    for (const commands of work) {
      for await (const command of commands) {
        if (inFlight.push(this.#send(command)) < commandsInFlightMax) continue;
        const oldest = await inFlight.shift();
        if (oldest?.kind !== "done") return oldest;
      }
    }
    return (await Promise.all(inFlight)).find(({ kind }) => kind !== "done");
  }

  #send(command: Command): Promise<CommandEnd> {
    return this.sandbox.send(this.#database, command);
  }

  #sendTimed(command: Command, caller: Requester): Promise<CommandEnd> {
    return this.sandbox.sendTimed(this.#database, command, this.#settings.queryMsMax, caller);
  }

  #measure(): number {
    return instanceBytes + this.#total(({ bytes }) => bytes);
  }

  #total(amount: (table: LoadedTable) => number): number {
    let sum = 0;
    for (const table of this.#tables.values()) sum += amount(table);
    return sum;
  }

  #resize(bytes: number): void {
    const change = bytes - this.#bytes;
    this.#bytes = bytes;
    this.sandbox.account(change);
    this.#events.resized(change);
  }
}

/** The entity behind each table of a query. A token's is exact, and a plain name ignores case as SQL does. */
function viewsOf({ tables, plainNames }: Parsed, snapshot: BoardSnapshot): Envelope<View[]> {
  const views = new Map<string, View>();
  for (const { token, entity } of tables) {
    views.set(foldName(token), { name: token, entity, exists: snapshot.storedName(entity) === entity });
  }
  for (const name of plainNames) {
    const stored = snapshot.storedName(name);
    const token = views.get(foldName(name));
    if (!token) {
      views.set(foldName(name), { name, entity: stored ?? name, exists: stored !== undefined });
    } else if (token.entity !== (stored ?? name)) {
      const message = `The table "${name}" and the token {{${token.name}}} are different entities of one name. Rename the token.`;
      return failure("InvalidQuery", message, { token: token.name });
    }
  }
  return ok([...views.values()]);
}

/** Part of a request as JSON, which crosses to an engine process far more cheaply than objects do. */
async function jsonText(value: unknown): Promise<string> {
  const task = stringify(value);
  for (let steps = 1; ; steps++) {
    const step = task.next();
    if (step.done) return step.value;
    if (steps % stepsPerTurn === 0) await setImmediate();
  }
}

/** Takes a load's first two commands: the one that makes the table, and its first rows. */
async function openingOf({ commands }: TablePlan): Promise<Command[]> {
  return [await commands.next(), await commands.next()].flatMap((next) => (next.done ? [] : next.value));
}
