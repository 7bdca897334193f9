import { createHash } from "node:crypto";
import { once } from "node:events";
import { realpath, rm } from "node:fs/promises";
import { connect, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

async function isListening(path: string): Promise<boolean> {
  const socket = connect(path);
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

async function listenIfFree(path: string): Promise<Server | undefined> {
  const server = createServer((socket) => socket.destroy()).listen(path);
  try {
    await once(server, "listening");
    return server;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EADDRINUSE") return undefined;
    throw error;
  }
}

/**
 * Claims a folder until the lock is closed, or answers undefined if it is taken. The lock is a listening socket, so
 * the kernel releases it after `kill -9`. It lies outside the folder, whose path may be too long for a socket's.
 */
export async function lockFolder(folder: string): Promise<Server | undefined> {
  const digest = createHash("sha256")
    .update(await realpath(folder))
    .digest("hex");
  const path = join(tmpdir(), `lakefront-lock-${digest.slice(0, 16)}.sock`);
  let lock = await listenIfFree(path);
  if (!lock && !(await isListening(path))) {
    await rm(path, { force: true });
    lock = await listenIfFree(path);
  }
  return lock;
}
