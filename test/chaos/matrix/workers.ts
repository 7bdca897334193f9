import { join } from "node:path";
import { Program } from "#harness/program";
import type { SagaHistory } from "../history/format.ts";

/** The writes for which worker-program.mjs runs an effect. */
export const hasEffect = (write: number) => write % 4 === 0;

/** The parts of its saga. Those with no limit are recorded in the command that begins them. */
export const sagaTermsWith = (concurrency: number): SagaHistory["terms"] => ({
  hotel: { idempotent: true, concurrency },
  card: { idempotent: false },
  seat: { idempotent: false, concurrency: concurrency - 1 },
  flight: { idempotent: true },
});

export class WorkerProcess {
  program!: Program;

  constructor(
    private readonly terms: {
      url: string;
      realm: string;
      key: string;
      effectsFile: string;
      /** Without it, the worker serves no sagas. */
      attemptsFile?: string | undefined;
      sagaTerms: SagaHistory["terms"];
      heartbeatMs?: number;
    },
  ) {}

  async start() {
    const terms = JSON.stringify({ ...this.terms, dist: process.env.LAKEFRONT_TEST_DIST });
    this.program = new Program(process.execPath, [join(import.meta.dirname, "worker-program.mjs")], {
      env: { ...process.env, CHAOS_WORKER: terms },
      stdio: ["ignore", "pipe", "pipe", "ipc"],
    });
    let ready = false;
    this.program.child.once("message", () => (ready = true));
    await this.program.ready("the worker has its share", () => ready);
    return this;
  }

  /** Has it freeze itself in its next attempt at this step of a saga. */
  async stopWithin(step: string) {
    const { program } = this;
    const before = program.stdout.length;
    program.child.send(step);
    await program.ready("the worker has stopped", () => program.stdout.includes("stopping", before));
  }
}
