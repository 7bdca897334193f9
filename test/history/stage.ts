import { expect } from "vitest";
import { commandStorage } from "#archive/log-storage";
import { type Board, connect } from "#client/node";
import { type Cluster, type ClusterOptions, startCluster } from "#harness/cluster";
import { settingsFor } from "#harness/transit-realm";
import { until } from "#harness/until";
import { openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { pointerOf, readRoot } from "#storage/checkpoint";

/**
 * A few writes make a flush, a few flushes a merge and a part of the archive, and what is replaced is soon collected.
 * Even small tables lie in segments, and without an archive only the last records would be retained.
 */
export const busyFlags = [
  ...["--checkpoint-bytes-min", "3000", "--block-cache-bytes-max", "262144"],
  ...["--collect-after-ms", "50", "--idle-ms", "300", "--retain-records", "5"],
];

export class Stage {
  private constructor(
    readonly cluster: Cluster,
    readonly store: Store,
  ) {}

  static async start(options: ClusterOptions = {}) {
    const cluster = await startCluster({ nodes: 2, objects: "folder", nodeFlags: busyFlags, ...options });
    return new Stage(cluster, await openStore({ ...settingsFor(cluster.journal), journalTimeoutMs: 60_000 }));
  }

  readonly stop = async () => {
    await this.store.close();
    await this.cluster.kill();
  };

  board(name: string, { url, token } = this.cluster.router): Board {
    return connect({ url, token, retry: { retryForMs: 120_000 } }).board(name);
  }

  rootOf(name: string) {
    const log = boardLog(name);
    return until("its root is read", async () => {
      const { checkpoint } = await this.store.journal.read(log, 0, 0);
      return readRoot(commandStorage(this.store, log), pointerOf(checkpoint).root, checkpoint.head.position);
    });
  }

  /** Waits until the journal has only the board's head, and all that has been replaced is collected. */
  async rest(name: string) {
    await until(
      `${name} is at rest`,
      async () => {
        const { head, trimmedThrough, checkpoint } = await this.store.journal.read(boardLog(name), 0, 0);
        return trimmedThrough === head.position && !pointerOf(checkpoint).mark;
      },
      100_000,
    );
  }
}

export const boardLog = (name: string) => ({ kind: "board", name }) as const;

/** The `seq` of a write that must be accepted. */
export async function seqOf(writing: Promise<{ outcome: string; value?: { seq: number } }>): Promise<number> {
  const result = await writing;
  expect(result).toMatchObject({ outcome: "accepted" });
  return result.value.seq;
}

/** Enough writes of another entity for some flushes. */
export async function churn(board: Board, writes = 30) {
  for (let n = 0; n < writes; n++)
    await seqOf(
      board
        .entity("noise")
        .insert([{ id: `${n % 7}`, text: `${n}`.padEnd(600, "x") }], { onConflict: "replace" }),
    );
}

export async function all<Item>(items: AsyncIterable<Item>) {
  const list: Item[] = [];
  for await (const item of items) list.push(item);
  return list;
}
