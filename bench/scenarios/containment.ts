import { once, setMaxListeners } from "node:events";
import { constants, getPriority, setPriority } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import type { Cluster } from "#harness/cluster";
import { Program } from "#harness/program";
import { until } from "#harness/until";
import { type CostlyRequest, flood } from "../../test/containment/costly.ts";
import { costlyBoardRequests, quietBoard } from "../../test/containment/costly-boards.ts";
import { costlyTransitRequests } from "../../test/containment/costly-transit.ts";
import { type Figure, figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { closedLoop, quantile } from "../load/loops.ts";
import { Product } from "../product.ts";

export const worstMsMax = 250;
const quietBoards = 6;
const crowdByDefault = 32;
const timesAlone = 3;

interface Seen {
  worstMs: number;
  errors: string[];
}

interface Quiet {
  /** How the quiet boards have fared since this was last called. */
  seen(): Promise<Seen>;
  program: Program;
}

/** Waits until the last flood and the next one's setting up have passed. Returns the errors that they caused. */
export async function untilCalm(quiet: Quiet): Promise<string[]> {
  const errors: string[] = [];
  await until("the quiet boards are calm", async () => {
    await pause(1000);
    const seen = await quiet.seen();
    errors.push(...seen.errors);
    return seen.worstMs < worstMsMax / 4;
  });
  return errors;
}

export async function startQuietBoards(cluster: Cluster): Promise<Quiet> {
  const tokens: Record<string, string> = {};
  for (let n = 0; n < quietBoards; n++) {
    tokens[quietBoard(n)] = await cluster.token({ sub: quietBoard(n), boards: [quietBoard(n)] });
  }
  const script = join(import.meta.dirname, "../quiet-boards.mjs");
  const program = new Program(process.execPath, [script, JSON.stringify({ url: cluster.url, tokens })], {
    stdio: ["ignore", "pipe", "pipe", "ipc"],
  });
  const seen = async (): Promise<Seen> => {
    program.child.send("report");
    return (await once(program.child, "message"))[0];
  };
  return { seen, program };
}

async function measure(cluster: Cluster, quiet: Quiet, request: CostlyRequest, floodMs: number) {
  const { name, prepare, crowd = crowdByDefault, refusedBytes } = request;
  const end = new AbortController();
  setMaxListeners(0, end.signal);
  try {
    const send = await prepare(cluster, end.signal);
    const errorsBefore = await untilCalm(quiet);

    const aloneMs: number[] = [];
    let ending = "";
    for (let n = 0; n < timesAlone && ending !== "open"; n++) {
      const sentAt = performance.now();
      ending = await Promise.race([send(), pause(floodMs / 2, "open", { ref: false })]);
      aloneMs.push(performance.now() - sentAt);
    }
    const alone = await quiet.seen();

    setTimeout(() => end.abort(), floodMs);
    const endings = JSON.stringify(await flood(send, crowd, end.signal));
    const flooded = await quiet.seen();
    const errors = [...errorsBefore, ...alone.errors, ...flooded.errors];
    const takesMs = quantile(aloneMs, 0.5);
    console.error(
      `  ${name}: ${ending} in ${Math.round(takesMs)} ms; flood ${endings}; others waited ${Math.round(alone.worstMs)} and ${Math.round(flooded.worstMs)} ms`,
      ...new Set(errors),
    );
    return { name, alone, flooded, errors, refusedMs: refusedBytes && takesMs };
  } finally {
    end.abort();
  }
}

/** The costliest requests, alone and as a flood from one tenant, beside six quiet boards, with heaps of 512 MB. */
export async function containment({
  seconds,
  warmUp,
  matching = "",
}: Effort & { matching?: string }): Promise<Figure[]> {
  const requests = [...costlyBoardRequests, ...costlyTransitRequests].filter(({ name }) =>
    new RegExp(matching, "i").test(name),
  );
  const results: Awaited<ReturnType<typeof measure>>[] = [];
  const product = await Product.start({
    objects: "folder",
    env: { NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ""} --max-old-space-size=512` },
  });
  const { cluster } = product;
  await closedLoop(8, warmUp, (n) =>
    product.rpc(`warm_${n % 12}`, "mutate.insert", { rows: [{ id: `${n}` }], idempotencyKey: `${n}` }),
  );
  const quiet = await startQuietBoards(cluster);
  // This process sends the floods, as another machine would. Its priority cannot be raised again, so this runs last.
  setPriority(Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));
  for (const request of requests) results.push(await measure(cluster, quiet, request, 2500 * seconds));
  const deaths = [cluster.router, ...cluster.nodes].filter(({ program }) => !program.alive).length;
  await quiet.program.kill();
  await product.stop();

  const total = (count: (result: (typeof results)[number]) => number): number =>
    results.reduce((sum, result) => sum + count(result), 0);
  const wait = (work: string, { worstMs }: Seen): Figure =>
    figure({ work, unit: "ms", value: worstMs, target: { atMost: worstMsMax } });
  return [
    ...results.flatMap(({ name, alone, flooded, refusedMs }) => [
      wait(`${name}: others' worst wait, alone`, alone),
      wait(`${name}: others' worst wait, in a flood`, flooded),
      ...(refusedMs ? [figure({ work: `${name}: refused in`, unit: "ms", value: refusedMs })] : []),
    ]),
    figure({
      work: "Errors of the quiet boards",
      unit: "",
      value: total(({ errors }) => errors.length),
      target: { atMost: 0 },
    }),
    figure({
      work: "Processes that died",
      unit: "",
      value: deaths,
      target: { atMost: 0 },
    }),
  ];
}
