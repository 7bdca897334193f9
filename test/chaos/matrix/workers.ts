import { join } from "node:path";
import { Program } from "#harness/program";

/** The writes for which worker-program.mjs runs an effect. */
export const hasEffect = (write: number) => write % 4 === 0;

export class WorkerProcess {
  program!: Program;

  constructor(
    private readonly terms: {
      url: string;
      realm: string;
      key: string;
      effectsFile: string;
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
}
