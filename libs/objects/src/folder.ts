import { randomBytes } from "node:crypto";
import { mkdir, open, readdir, rename, rm, stat, statfs, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pathOf } from "./address.ts";
import { type Deadline, defaultTimeLimits, withDeadline } from "./deadline.ts";
import {
  type ByteRange,
  type ObjectFault,
  type ObjectPlace,
  ObjectsUnavailable,
  type Owner,
  type PutOptions,
} from "./object-store.ts";

/** The last of the disk is left to the writes that make room, here and in a journal on the same disk. */
const reserveBytes = 16 * 1024 * 1024;

const faults: Record<string, ObjectFault> = {
  ENOSPC: "objects_full",
  EDQUOT: "objects_full",
  EACCES: "objects_credentials",
  EPERM: "objects_credentials",
};

function codeOf(error: unknown): string {
  return (error as NodeJS.ErrnoException).code ?? "";
}

async function sync(folder: string): Promise<void> {
  const handle = await open(folder, "r");
  await handle.sync().finally(() => handle.close());
}

/** A file is written as `NAME~RANDOM`, and renamed once it is whole. */
function objectIn(file: string): string {
  return file.split("~", 1).join();
}

/** Only this makes the root, so that a disk which is not mounted never looks like one with no objects. */
export async function createFolder(root: string): Promise<void> {
  const first = await mkdir(root, { recursive: true, mode: 0o700 });
  for (let made = root; first !== undefined && made.startsWith(first); made = dirname(made))
    await sync(dirname(made));
}

/** An object is the file `KIND/OWNER/NAME` below the root. Any number of processes can share one. */
export class FolderObjects implements ObjectPlace {
  constructor(private readonly root: string) {}

  put(owner: Owner, name: string, bytes: Buffer, options?: PutOptions): Promise<void> {
    return this.run("write to", owner, async (folder, deadline) => {
      deadline.allowFor(bytes.length);
      if (!options?.mayUseReserve) await this.requireRoom(bytes.length);
      for (const each of [dirname(folder), folder])
        await mkdir(each).catch((error) => codeOf(error) === "EEXIST" || Promise.reject(error));
      const unfinished = join(folder, `${name}~${randomBytes(6).toString("hex")}`);
      try {
        await writeFile(unfinished, bytes, { flag: "wx", flush: true });
        await rename(unfinished, join(folder, name));
      } catch (error) {
        await rm(unfinished, { force: true });
        throw error;
      }
      // Whoever made the folders may not have synced them yet.
      await Promise.all([folder, dirname(folder), this.root].map(sync));
    });
  }

  get(owner: Owner, name: string, range?: ByteRange): Promise<Buffer | undefined> {
    return this.run("read from", owner, async (folder, deadline) => {
      const file = await this.unlessAbsent(open(join(folder, name), "r"));
      if (!file) return undefined;
      try {
        const { offset, length } = range ?? { offset: 0, length: Infinity };
        const size = Math.max(Math.min(length, (await file.stat()).size - offset), 0);
        deadline.allowFor(size);
        const bytes = Buffer.allocUnsafeSlow(size);
        for (let at = 0; at < size; ) {
          const { bytesRead } = await file.read(bytes, at, size - at, offset + at);
          if (bytesRead === 0) throw new Error(`${name} shrank while it was being read`);
          at += bytesRead;
        }
        return bytes;
      } finally {
        await file.close();
      }
    });
  }

  list(owner: Owner): Promise<string[]> {
    return this.run("list", owner, async (folder) => [
      ...new Set((await this.filesIn(folder)).map(objectIn)),
    ]);
  }

  async delete(owner: Owner, names: readonly string[]): Promise<void> {
    const named = new Set(names);
    const files = await this.run("list", owner, (folder) => this.filesIn(folder));
    const doomed = files.filter((file) => named.has(objectIn(file)));
    // One at a time, since reads share the few threads that do this work.
    for (const file of doomed)
      await this.run("delete from", owner, (folder) => rm(join(folder, file), { force: true }));
    if (doomed.length > 0) await this.run("delete from", owner, sync);
  }

  folders(path: string): Promise<string[]> {
    return this.run("list", path, async (folder) => {
      const found = (await this.unlessAbsent(readdir(folder, { withFileTypes: true }))) ?? [];
      return found.filter((each) => each.isDirectory()).map(({ name }) => name);
    });
  }

  private async requireRoom(bytes: number): Promise<void> {
    const { bavail, bsize } = await statfs(this.root);
    if (bavail * bsize - bytes >= reserveBytes) return;
    const message = `its disk has only ${Math.floor((bavail * bsize) / 2 ** 20)} MiB free`;
    throw Object.assign(new Error(message), { code: "ENOSPC" });
  }

  /** Other programs leave files such as `.DS_Store`. */
  private async filesIn(folder: string): Promise<string[]> {
    return ((await this.unlessAbsent(readdir(folder))) ?? []).filter((file) => /^\d/.test(file));
  }

  private async unlessAbsent<Result>(call: Promise<Result>): Promise<Result | undefined> {
    try {
      return await call;
    } catch (error) {
      if (codeOf(error) !== "ENOENT") throw error;
      await stat(this.root);
      return undefined;
    }
  }

  private run<Result>(
    verb: string,
    owner: Owner | string,
    work: (folder: string, deadline: Deadline) => Promise<Result>,
  ): Promise<Result> {
    const folder = join(this.root, typeof owner === "string" ? owner : pathOf(owner));
    const what = `cannot ${verb} ${folder}`;
    return withDeadline(defaultTimeLimits, what, (deadline) =>
      work(folder, deadline).catch((cause: Error) => {
        throw new ObjectsUnavailable(`${what}: ${cause.message}`, { cause, fault: faults[codeOf(cause)] });
      }),
    );
  }
}
