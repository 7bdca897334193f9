import { Counter, Gauge, Histogram, Registry } from "prom-client";

const prefix = "lakefront_worker_";
const secondsBuckets = [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600];

/** Every metric of a worker. Each also needs a row in docs/workflow-reference.md. No label holds a key or a step's name. */
export class WorkerMetrics {
  readonly registry = new Registry();
  readonly turns = this.#counter("turns_total", "Turns, by what became of them.", ["kind", "outcome"]);
  readonly turnSeconds = this.#histogram(
    "turn_seconds",
    "Time from a poll's finding a process to its last commit.",
  );
  readonly attempts = this.#counter("attempts_total", "Attempts at effects and steps.", ["kind", "outcome"]);
  readonly attemptSeconds = this.#histogram("attempt_seconds", "Time that an attempt took.");
  readonly runs = this.#counter("runs_total", "Runs that this worker ended.", ["kind", "outcome"]);
  readonly replays = this.#counter("replays_total", "Runs that were rebuilt from their history.", ["kind"]);
  readonly running = new Gauge({
    name: `${prefix}attempts_running`,
    help: "Attempts that are under way.",
    labelNames: ["kind"],
    registers: [this.registry],
  });

  #counter<Name extends string>(name: string, help: string, labelNames: Name[]): Counter<Name> {
    return new Counter({ name: prefix + name, help, labelNames, registers: [this.registry] });
  }

  #histogram(name: string, help: string): Histogram<"kind"> {
    const registers = [this.registry];
    return new Histogram({
      name: prefix + name,
      help,
      labelNames: ["kind"],
      buckets: secondsBuckets,
      registers,
    });
  }
}
