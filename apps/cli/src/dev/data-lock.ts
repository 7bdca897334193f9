import { createHash } from "node:crypto";
import { once } from "node:events";
import { realpath, rm } from "node:fs/promises";
import { connect, createServer } from "node:net";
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

/**
 * Claims a data folder until the returned function is called. The lock is a listening socket, so the kernel
 * releases it after `kill -9`. It lies outside the folder, whose path may be too long for a socket's.
 */
export async function lockData(folder: string): Promise<() => void> {
  const digest = createHash("sha256")
    .update(await realpath(folder))
    .digest("hex");
  const path = join(tmpdir(), `lakefront-dev-${digest.slice(0, 16)}.sock`);
  const inUse = new OperatorError(
    `another lakefront dev is using ${folder}; stop it, or choose another folder with --data`,
  );
  if (await isListening(path)) throw inUse;
  await rm(path, { force: true });
  const lock = createServer((socket) => socket.destroy()).listen(path);
  await once(lock, "listening").catch((error: NodeJS.ErrnoException) => {
    throw error.code === "EADDRINUSE" ? inUse : error;
  });
  return () => lock.close();
}
