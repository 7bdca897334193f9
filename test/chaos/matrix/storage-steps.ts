import { brotliDecompressSync } from "node:zlib";
import type { S3Request } from "#harness/s3";
import { until } from "#harness/until";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { type Pointer, pointerOf } from "#storage/checkpoint";
import { isOfLog } from "./object-faults.ts";
import type { Round } from "./round.ts";

type Job = "flush" | "merge" | "collection";

export interface Step {
  job: Job;
  name: string;
  /** As `callsOf` names it. */
  call: string;
  /** Whether the store has carried the call out, or will when the node is long gone. */
  stage: "request" | "reply";
  /** The node goes on until its commit is in the journal. */
  commits?: true;
}

export const steps: Step[] = [
  { job: "flush", name: "uploading history", call: "history", stage: "request" },
  { job: "flush", name: "uploading segments", call: "segments", stage: "request" },
  { job: "flush", name: "about to commit", call: "check of the root", stage: "reply" },
  { job: "flush", name: "between commit and trim", call: "check of the root", stage: "reply", commits: true },
  { job: "merge", name: "uploading segments", call: "segments", stage: "request" },
  { job: "merge", name: "about to commit", call: "check of the root", stage: "reply" },
  { job: "merge", name: "just after its commit", call: "check of the root", stage: "reply", commits: true },
  { job: "collection", name: "listing", call: "listing", stage: "reply" },
  { job: "collection", name: "deleting", call: "deletion", stage: "request" },
  { job: "collection", name: "about to mark again", call: "deletion", stage: "reply" },
];

const nameIn = ({ key }: S3Request) => key.slice(key.lastIndexOf("/") + 1);

/**
 * Tells which job each of one node's requests for one log belongs to. A flush uploads its history, its segments and
 * its root, in that order and one flush at a time. So segments that come between two flushes are a merge's.
 */
function callsOf(): (request: S3Request) => string | undefined {
  let flush: "unknown" | "under way" | "over" = "unknown";
  let hasListed = false;
  /** The objects that no root has named yet, and the roots that have not been read back. */
  const unnamed = new Map<string, Job>();
  const unchecked = new Map<string, Job>();
  return (request) => {
    const name = nameIn(request);
    switch (`${request.method} ${name.split(".")[1] ?? ""}`) {
      case "PUT history":
        flush = "under way";
        unnamed.set(name, "flush");
        return "flush: history";
      case "PUT segments":
        if (flush === "over") unnamed.set(name, "merge");
        return flush === "unknown" ? undefined : `${flush === "over" ? "merge" : "flush"}: segments`;
      case "PUT root": {
        const root = String(brotliDecompressSync(request.body));
        for (const [object, job] of [...unnamed].filter(([object]) => root.includes(object))) {
          unnamed.delete(object);
          unchecked.set(name, job);
          if (job === "flush") flush = "over";
        }
        return undefined;
      }
      case "GET root": {
        const job = unchecked.get(name);
        return unchecked.delete(name) ? `${job}: check of the root` : undefined;
      }
      case "LIST ":
        hasListed = true;
        return "collection: listing";
      case "DELETE ":
        return hasListed ? "collection: deletion" : undefined;
    }
  };
}

export async function pointerIn(store: Store, log: LogId) {
  return pointerOf((await store.journal.read(log, 0, 0)).checkpoint) as Pointer;
}

/** Long enough to see a commit in the journal before its node does, and shorter than any of the node's time limits. */
const commitAnswerMs = 700;

/** Waits until some node is at the step, and has `strike` stop it there. Answers what lets its request go on. */
export async function stopAt<Struck>(
  { rig }: Round,
  store: Store,
  log: LogId,
  { job, name, call, stage, commits }: Step,
  strike: (index: number) => Promise<Struck>,
): Promise<{ struck: Struck; release(): void }> {
  for (;;) {
    let caught: { index: number; request: S3Request } | undefined;
    const holds = rig.proxies.map((proxy, index) => {
      const callOf = callsOf();
      const matches = (request: S3Request) => {
        if (caught || !isOfLog(request, log.name) || callOf(request) !== `${job}: ${call}`) return false;
        caught = { index, request };
        return true;
      };
      return proxy.hold(matches, stage);
    });
    const release = () => {
      for (const hold of holds) hold.release();
    };
    const { index, request } = await until(`a ${job} is ${name}`, () => caught);
    if (!commits) return { struck: await strike(index), release };

    const hasten = await rig.links["node to Redis"][index].add("latency", "downstream", {
      latency: commitAnswerMs,
    });
    const before = await pointerIn(store, log);
    release();
    const { root } = await until("the log has had a commit", async () => {
      const now = await pointerIn(store, log);
      return now.root[0] !== before.root[0] && now;
    });
    // Another node's commit may have come first.
    const struck = root[0] === nameIn(request) ? await strike(index) : undefined;
    await hasten();
    if (struck) return { struck, release };
  }
}
