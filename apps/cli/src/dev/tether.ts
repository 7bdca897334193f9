import { type ChildProcess, spawn } from "node:child_process";

/**
 * The shell becomes the program, so the pid is the program's own. It leaves behind a watcher that kills their
 * process group when the pipe from this process closes, as it does when either end dies.
 */
const tether = `
exec 9<&0 </dev/null
{ read -r _; kill -s KILL 0; } <&9 >/dev/null 2>&1 3>&- &
exec "$@" 9<&-`;

/**
 * Starts a program that cannot outlive this process, even after `kill -9` here or SIGSTOP there. It has a
 * process group of its own, so Ctrl-C reaches only this process, which then chooses the order of stopping.
 */
export function spawnTethered(command: readonly string[], env: NodeJS.ProcessEnv): ChildProcess {
  return spawn("/bin/sh", ["-c", tether, "lakefront-tether", ...command], {
    env: { ...process.env, ...env },
    stdio: ["pipe", "pipe", "pipe", "ipc"],
    detached: true,
  });
}
