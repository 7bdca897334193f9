import { OperatorError } from "#operator/messages";
import type { PostgresAddress } from "../address.ts";
import { changedMarker, type Marker, markerText, parseMarker } from "../marker.ts";
import type { JournalSettings } from "../settings.ts";
import type { Backend, Store } from "../store.ts";
import { type Answer, Batcher } from "./batcher.ts";
import { Primary } from "./primary.ts";
import { Program } from "./program.ts";
import { asDeclined } from "./refusals.ts";
import type { Call, Routine, Traffic } from "./routine.ts";
import { postgresStore, storeRoutines } from "./store.ts";

const sqlHoldsData = "EXISTS (SELECT FROM logs)";

const getMarker: Routine = {
  name: "get_marker",
  changes: "nothing",
  body: `BEGIN RETURN json_build_object('text', (SELECT marker FROM marker), 'holdsData', ${sqlHoldsData}); END`,
};

// Without `from`, it marks an empty store.
const swapMarker: Routine = {
  name: "swap_marker",
  changes: "marker",
  body: `BEGIN
    IF args ? 'from' THEN UPDATE marker SET marker = args->>'to' WHERE marker = args->>'from';
    ELSIF NOT ${sqlHoldsData} THEN INSERT INTO marker (marker) VALUES (args->>'to') ON CONFLICT DO NOTHING;
    END IF;
    RETURN to_json((SELECT marker FROM marker));
  END`,
};

export class PostgresBackend implements Backend {
  private readonly primary: Primary;
  private readonly program: Program;
  private readonly batchers: Record<Traffic, Batcher>;

  constructor(address: PostgresAddress, settings: JournalSettings) {
    this.primary = new Primary(address, settings);
    this.program = new Program(address.schema, [...storeRoutines, getMarker, swapMarker]);
    const batcher = (waitsForLocks: boolean): Batcher =>
      new Batcher(this.primary, this.program, settings, waitsForLocks);
    this.batchers = { quick: batcher(false), slow: batcher(true), bulk: batcher(true) };
  }

  async readMarker(): Promise<Marker | undefined> {
    const found = await this.findMarker();
    if (found?.text) return parseMarker(found.text);
    if (found?.holdsData) throw new OperatorError("it holds data, but no Lakefront marker");
    return undefined;
  }

  async install(marker: Marker): Promise<void> {
    const connection = await this.primary.connect();
    try {
      await this.primary.watching(() => connection.query(this.program.createTables));
    } catch (error) {
      throw asDeclined(error);
    } finally {
      connection.drop(new Error("the tables are made"));
    }
    await this.runUnmarked({ routine: swapMarker, args: { to: markerText(marker) }, traffic: "slow" });
  }

  async changeMarker(from: Marker, to: Marker): Promise<boolean> {
    const args = { from: markerText(from), to: markerText(to) };
    // `doctor` asks for no change, and must not hold up the nodes.
    if (args.from === args.to) return (await this.findMarker())?.text === args.to;
    return (await this.runUnmarked({ routine: swapMarker, args, traffic: "slow" })) === args.to;
  }

  /** The marker is one row, so no change of it is ever unfinished. */
  async finishUpgradeStep(): Promise<void> {}

  open(marker: Marker): Store {
    const opened = markerText(marker);
    const run = async <Reply>(call: Call): Promise<Reply> => {
      const answer = await this.submit(call, opened);
      if (answer.kind === "otherMarker") throw changedMarker(marker, answer.found);
      return answer.result as Reply;
    };
    return postgresStore(run, marker, this.primary);
  }

  async close(): Promise<void> {
    this.primary.close();
  }

  private findMarker(): Promise<{ text: string | null; holdsData: boolean } | undefined> {
    return this.runUnmarked({ routine: getMarker });
  }

  /** Undefined if there are no tables. */
  private async runUnmarked<Reply>(call: Call): Promise<Reply | undefined> {
    const answer = await this.submit(call, undefined);
    return answer.kind === "made" ? (answer.result as Reply) : undefined;
  }

  private async submit(call: Call, marker: string | undefined): Promise<Exclude<Answer, { kind: "busy" }>> {
    const answer = await this.batchers[call.traffic ?? "quick"].submit(call, marker);
    return answer.kind === "busy" ? this.submit({ ...call, traffic: "slow" }, marker) : answer;
  }
}
