import { beforeAll, expect } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { until } from "#harness/until";
import { defineWorkflow } from "#worker/index";
import { freshRealm, workersOfEachTest } from "../workers/realms.ts";

/** Starts a node for the file. `stage` gives a test a realm of its own, with a worker for these workflows. */
export function clusterWithWorkflows() {
  let cluster: Cluster;
  beforeAll(async () => {
    cluster = await startCluster({ nodes: 1 });
  });
  const start = workersOfEachTest();
  const work = (realm, workflows, options = {}) =>
    start(realm, [], { workflows, heartbeatMs: 200, ...options });
  const fresh = () => freshRealm(cluster);
  const stage = async (...workflows) => {
    const made = await fresh();
    return { ...made, worker: await work(made.realm, workflows) };
  };
  return { fresh, stage, work };
}

export const flow = (run, terms = {}) => defineWorkflow({ name: "flow", run, ...terms });

export async function started(realm, input?, { workflow = "flow", id = "a", ...options } = {}) {
  const run = realm.workflow(workflow, id);
  expect(await run.start(input, options)).toMatchObject({ outcome: "accepted" });
  return run;
}

export async function completed(run) {
  const result = await run.result({ timeoutMs: 240_000 });
  expect(result).toEqual({ outcome: "completed", value: result.value });
  return result.value;
}

/** Waits until the run has a step of this name for which `isReached` holds. */
export function stepOf(run, name: string, isReached = (_step) => true) {
  return until(`the run reaches ${name}`, async () =>
    (await run.history()).find((step) => step.name === name && isReached(step)),
  );
}

export function whenStatus(run, status: string) {
  return until(`the run is ${status}`, async () => {
    const info = await run.info();
    return info.status === status && info;
  });
}

export async function listed(runs) {
  const ids = [];
  for await (const { id } of runs) ids.push(id);
  return ids;
}

/** Rejects when the attempt is aborted, as `fetch` does. */
export const untilAborted = ({ signal }) =>
  new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

export const caught = (step) => step.catch((error) => ({ ...error, message: error.message }));
