import type { Entrant } from "./load/contest.ts";
import type { Parts } from "./load/usage.ts";
import { WorkedRealm } from "./realm.ts";
import { expectEqual } from "./store.ts";

/** A system of durable workflows: Lakefront or a peer. */
export interface Workflows {
  readonly parts: Parts;
  /** Starts a run with this id, each of whose three steps adds 1, and answers its result. */
  addThree(id: string, input: number): Promise<number>;
}

/** Each call is a new run, whose result is checked. */
export function running(workflows: Workflows): Entrant {
  let made = 0;
  return {
    parts: workflows.parts,
    async call() {
      const input = made++;
      expectEqual("a run's result", await workflows.addThree(`run_${input}`, input), input + 3);
    },
  };
}

const stepsMsMax = 600_000;

export class ProductWorkflows implements Workflows {
  /** By the id of a long run. */
  readonly #stepsTaken = new Map<string, number>();

  private constructor(private readonly worked: WorkedRealm) {}

  static async start(): Promise<ProductWorkflows> {
    return new ProductWorkflows(await WorkedRealm.start("workflow-worker.mjs"));
  }

  get parts(): Parts {
    return this.worked.parts;
  }

  async addThree(id: string, input: number): Promise<number> {
    const run = this.worked.realm.workflow<number, number>("three", id);
    expectEqual("a start", (await run.start(input)).outcome, "accepted");
    const result = await run.result();
    if (result.outcome !== "completed") throw new Error(`a run ended as ${JSON.stringify(result)}`);
    return result.value;
  }

  /** Has a long run take this many more steps, one after another. */
  async takeSteps(id: string, count: number): Promise<void> {
    const { realm, worker } = this.worked;
    const run = realm.workflow("long", id);
    const taken = this.#stepsTaken.get(id) ?? 0;
    if (taken === 0) expectEqual("a start", (await run.start(null)).outcome, "accepted");
    expectEqual("a signal", (await run.signal("steps", count)).outcome, "accepted");
    const line = `${id} has taken ${taken + count}\n`;
    await worker.ready(line, () => worker.stdout.includes(line), stepsMsMax);
    this.#stepsTaken.set(id, taken + count);
  }

  stop(): Promise<void> {
    return this.worked.stop();
  }
}
