import { createHash } from "node:crypto";
import { once } from "node:events";
import { realpath, rm } from "node:fs/promises";
import { connect, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { OperatorError } from "#protocol/operator-error";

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
 * Claims a data folder until the lock is closed. The lock is a listening socket, so the kernel
 * releases it after `kill -9`. It lies outside the folder, whose path may be too long for a socket's.
 */
export async function lockData(folder: string): Promise<Server> {
  const digest = createHash("sha256")
    .update(await realpath(folder))
    .digest("hex");
  const path = join(tmpdir(), `lakefront-dev-${digest.slice(0, 16)}.sock`);
  let lock = await listenIfFree(path);
  if (!lock && !(await isListening(path))) {
    await rm(path, { force: true });
    lock = await listenIfFree(path);
  }
  if (lock) return lock;
  throw new OperatorError(
    `another lakefront dev is using ${folder}; stop it, or choose another folder with --data`,
  );
}
