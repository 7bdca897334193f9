import { execFileSync, type SpawnOptions, spawnSync } from "node:child_process";
import { chownSync, cpSync, existsSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { provide } from "../../infra/tools/provide.mjs";
import { scratchFolder } from "./program.ts";

/** PostgreSQL and PgBouncer refuse to run as root. */
const nobody = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : undefined;

/** Gives a file or a folder to the user who runs the servers. */
export function handOver(path: string) {
  if (nobody) chownSync(path, nobody.uid, nobody.gid);
  return path;
}

export function serverFolder() {
  return handOver(scratchFolder());
}

/** A copy that infra/tools installed is a script, which sets variables and names its program. */
function launcherAt(path: string) {
  return /^#!.*^exec '(.*)' .*/ms.exec(readFileSync(path, "latin1").slice(0, 4096));
}

const copies = new Map<string, string>();

/** A program of the catalog. Root may have installed it where no other user can look, and it is then copied. */
export async function provideToServerUser(name: string) {
  const path = await provide(name);
  const launcher = launcherAt(path)?.[0] ?? "";
  const installed = new RegExp(`^exec '(.*?/${name}-\\w{6})/`, "m").exec(launcher)?.[1];
  if (!nobody || !installed || spawnSync("test", ["-x", path], nobody).status === 0) return path;
  if (!copies.has(name)) {
    const folder = serverFolder();
    cpSync(installed, join(folder, "files"), { recursive: true, verbatimSymlinks: true });
    writeFileSync(join(folder, name), launcher.replaceAll(installed, join(folder, "files")), { mode: 0o755 });
    copies.set(name, join(folder, name));
  }
  return copies.get(name);
}

/**
 * How to run a program in `folder` as the servers' user, with PostgreSQL's programs first on PATH, since they must all
 * be of one version. No PG variable of the caller's can point them elsewhere.
 */
export async function asServerUser(folder: string): Promise<SpawnOptions> {
  const postgres = await provideToServerUser("postgres");
  const launcher = launcherAt(postgres);
  const exports = Array.from(launcher?.[0].matchAll(/^export (\w+)='([^']*)'/gm) ?? [], (found) =>
    found.slice(1),
  );
  const PATH = [dirname(launcher?.[1] ?? realpathSync(postgres)), process.env.PATH].join(delimiter);
  return { ...nobody, cwd: folder, env: { PATH, HOME: folder, LC_ALL: "C", ...Object.fromEntries(exports) } };
}

/** The command line of one of PostgreSQL's programs, for `Program` or `succeed`. */
export async function postgresCommand(name: string, args: string[], folder: string) {
  return [name, args, await asServerUser(folder)] as const;
}

/** Each of a server's processes has a group of its own. Their parent is stopped first, so that it starts no more. */
export function signalServer(pid: number, signal: NodeJS.Signals) {
  const send = (to: number, what: NodeJS.Signals) => {
    try {
      process.kill(to, what);
    } catch {
      // It has ended by itself.
    }
  };
  send(pid, "SIGSTOP");
  const processes = execFileSync("ps", ["-A", "-o", "pid=,ppid="], { encoding: "utf8" }).trim().split("\n");
  for (const [child, parent] of processes.map((line) => line.trim().split(/ +/).map(Number))) {
    if (parent === pid) send(child, signal);
  }
  send(pid, signal);
}

/** The lines of the file that a running server keeps in its data folder. The first is its process id. */
export function lockFileOf(data: string) {
  const path = join(data, "postmaster.pid");
  return existsSync(path) ? readFileSync(path, "utf8").split("\n") : [];
}

/** Also removes its System V segment, which would outlive it. */
export function killServer(pid: number, data: string) {
  signalServer(pid, "SIGKILL");
  const segment = lockFileOf(data)[6]?.trim().split(/ +/)[1];
  if (segment) spawnSync("ipcrm", ["-m", segment]);
}
