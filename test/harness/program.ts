import { type ChildProcess, type SpawnOptions, spawn, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { root } from "../../scripts/project.mjs";
import { until } from "./until.ts";

const running = new Set<ChildProcess>();
const folders: string[] = [];
const lastSteps: (() => void)[] = [];

/** Kills every program that this process started and removes its scratch folders. */
export function cleanUp() {
  for (const step of lastSteps.splice(0)) step();
  for (const child of running) child.kill("SIGKILL");
  for (const folder of folders.splice(0)) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
}
process.on("exit", cleanUp);

/** For a program that leaves more behind than its own process. */
export function beforeCleanUp(step: () => void) {
  lastSteps.push(step);
}

export function removeAtCleanUp(path: string) {
  folders.push(path);
}

export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "lakefront-test-"));
  folders.push(folder);
  return folder;
}

const outputCharsMax = 4_000_000;

/** A real process, with the end of what it has printed. */
export class Program {
  readonly child: ChildProcess;
  stdout = "";
  stderr = "";
  /** The exit code, or null after a signal. */
  readonly exited: Promise<number | null>;

  constructor(command: string, args: string[], options: SpawnOptions = {}) {
    this.child = spawn(command, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
    running.add(this.child);
    for (const stream of ["stdout", "stderr"] as const) {
      this.child[stream]?.setEncoding("utf8").on("data", (text) => {
        this[stream] += text;
        if (this[stream].length > 2 * outputCharsMax) this[stream] = this[stream].slice(-outputCharsMax);
      });
    }
    this.child.on("error", (error) => (this.stderr += `${error}\n`));
    this.exited = new Promise((resolve) => {
      this.child.on("close", (code) => {
        running.delete(this.child);
        resolve(code);
      });
    });
  }

  get pid() {
    return this.child.pid as number;
  }

  get alive() {
    return running.has(this.child);
  }

  get output() {
    return this.stdout + this.stderr;
  }

  /** Tells a program that waits from one that spins, is stopped, is held up by the disk, or is gone. */
  private get threads() {
    const columns = "stat=,time=,wchan=,comm=";
    const { stdout } = spawnSync("ps", ["-L", "-o", columns, "-p", `${this.pid}`], { encoding: "utf8" });
    return [...new Set(stdout.trim().replace(/ +/g, " ").split("\n"))].join("; ") || "none";
  }

  /** Waits for `check`, and fails with the program's output if it ends or hangs first. */
  async ready(what: string, check: () => unknown, timeoutMs?: number): Promise<void> {
    await until(what, async () => !this.alive || (await check()), timeoutMs).catch((error) => {
      error.message += `. Its threads: ${this.threads}. Its output:\n${this.output.slice(-4000)}`;
      throw error;
    });
    if (!this.alive) throw new Error(`the program ended before ${what}:\n${this.output.slice(-4000)}`);
  }

  freeze() {
    this.child.kill("SIGSTOP");
  }

  thaw() {
    this.child.kill("SIGCONT");
  }

  kill() {
    this.child.kill("SIGKILL");
    return this.exited;
  }

  stop() {
    this.child.kill("SIGTERM");
    this.thaw();
    return this.exited;
  }
}

/** The build under test: this test run's own, or else that of `npm run build`. */
export function distFolder(): string {
  return process.env.LAKEFRONT_TEST_DIST ?? join(root, "dist");
}

/** `dist` names another build than the one under test. */
type LakefrontOptions = SpawnOptions & { dist?: string };

/** Starts the `lakefront` command. */
export function startLakefront(
  args: string[],
  { dist = distFolder(), ...options }: LakefrontOptions = {},
): Program {
  return new Program(process.execPath, [join(dist, "lakefront.js"), ...args], options);
}

export async function runLakefront(args: string[], options: LakefrontOptions = {}) {
  const program = startLakefront(args, options);
  const code = await program.exited;
  return { code, stdout: program.stdout, stderr: program.stderr };
}
