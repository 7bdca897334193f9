import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";

/** What the operating system says a process holds, or undefined once the process has ended. */
export async function residentBytes(pid: number): Promise<number | undefined> {
  try {
    const kibibytes =
      process.platform === "linux"
        ? /^VmRSS:\s*(\d+)/m.exec(await readFile(`/proc/${pid}/status`, "latin1"))?.[1]
        : (await promisify(execFile)("ps", ["-o", "rss=", "-p", String(pid)])).stdout;
    return kibibytes === undefined ? undefined : Number(kibibytes) * 1024;
  } catch {
    return undefined;
  }
}
