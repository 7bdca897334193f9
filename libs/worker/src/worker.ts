import { checkOptions } from "#client/options";
import { RealmError } from "#client/transit/outcomes";
import type { Realm } from "#client/transit/realm";
import { checkNames, checkWhole } from "./checks.ts";
import { type ContextOptions, WorkerContext } from "./context.ts";
import { Attempts } from "./effects/attempts.ts";
import { Executor, type Jobs } from "./effects/executor.ts";
import { jobsOfKind } from "./effects/kind-jobs.ts";
import type { Kind } from "./kind.ts";
import { groupFor, Membership } from "./membership.ts";
import { Poller, pollerLimits, type Work } from "./poller.ts";
import { Run, turns } from "./turns/run.ts";
import { LiveRuns } from "./workflows/live-runs.ts";
import { schedulesOf } from "./workflows/schedules.ts";
import type { Workflow } from "./workflows/workflow.ts";

export interface WorkerOptions extends ContextOptions {
  kinds?: readonly Kind[];
  workflows?: readonly Workflow[];
  /** Processes of each kind that are in a turn at once. 256 by default. */
  processesMax?: number;
  /** Effects of each kind, or steps of each workflow, that run at once. 64 by default. */
  effectsMax?: number;
  /** A worker delivers the messages to its own kinds. Name here any kind whose workers do not. */
  deliverTo?: readonly string[];
}

export interface Worker {
  /** Takes no more work, finishes the turns and effects in hand, and leaves its share to the others. */
  stop(): Promise<void>;
  /** Counts and times of its turns and attempts, in Prometheus's text format. */
  metrics(): Promise<string>;
}

/** Resolves once the worker has its share. From then on it outlasts any outage, until it is stopped. */
export async function startWorker(realm: Realm, options: WorkerOptions): Promise<Worker> {
  checkOptions("startWorker", options, [
    "kinds",
    "workflows",
    "processesMax",
    "effectsMax",
    "deliverTo",
    "heartbeatMs",
    "session",
    "onProblem",
  ]);
  const { processesMax = 256, effectsMax = 64, deliverTo = [] } = options;
  const served = servedBy(realm, options);
  checkNames("deliverTo", deliverTo);
  checkWhole("processesMax", processesMax, pollerLimits.tasksMax);
  checkWhole("effectsMax", effectsMax, pollerLimits.tasksMax);

  const context = await WorkerContext.open(realm, options);
  const groups: { kind: Kind | Workflow; membership: Membership }[] = [];
  const stop = (): Promise<void> =>
    context.stop(() => Promise.all(groups.map(({ membership }) => membership.leave())));

  const joined = await Promise.allSettled(
    served.map(async (kind) => {
      const group = await groupFor(context, realm, kind.name, "run" in kind || kind.effects.length > 0);
      const membership = new Membership(context, group, kind.version);
      groups.push({ kind, membership });
      await membership.join();
    }),
  );
  const refused = joined.find((result) => result.status === "rejected");
  if (refused) {
    await stop();
    throw refused.reason;
  }
  const poll = <Item>(work: Work<Item>, membership?: Membership): number =>
    context.loops.push(new Poller(context, membership, work).run());
  for (const { kind, membership } of groups) {
    const attempts = new Attempts(context, kind.name, effectsMax);
    const execute = (jobs: Jobs): void => {
      poll(new Executor(context, membership, attempts, jobs, effectsMax), membership);
      context.loops.push(attempts.watch());
    };
    poll(deliveries(context, kind.name), membership);
    if ("run" in kind) {
      const runs = new LiveRuns({ context, workflow: kind, membership, attempts });
      poll(
        turns(context, kind, processesMax, (runnable) => runs.take(runnable)),
        membership,
      );
      execute(runs);
    } else {
      poll(
        turns(context, kind, processesMax, (runnable) => new Run(context, kind, runnable).toEnd()),
        membership,
      );
      if (kind.effects.length > 0) execute(jobsOfKind(context, kind));
    }
  }
  for (const kind of deliverTo) poll(deliveries(context, kind));
  return { stop, metrics: () => context.metrics.registry.metrics() };
}

function servedBy(realm: Realm, { kinds, workflows }: WorkerOptions): (Kind | Workflow)[] {
  const isListOf = <Item>(list: readonly Item[] | undefined, isDefined: (item: Item) => unknown): boolean =>
    list === undefined || (Array.isArray(list) && list.every(isDefined));
  if (!isListOf(kinds, (kind) => kind?.effects && kind.tries && kind.timeoutMs && kind.version))
    throw new TypeError("kinds must be a list of what defineKind returns");
  if (!isListOf(workflows, (workflow) => workflow?.keepMs && workflow.version))
    throw new TypeError("workflows must be a list of what defineWorkflow returns");
  if (!kinds && !workflows) throw new TypeError("a worker needs kinds or workflows");
  const scheduled = (workflows ?? []).filter(({ schedules }) => schedules);
  const served = [
    ...(kinds ?? []),
    ...(workflows ?? []),
    ...scheduled.map(({ name }) => schedulesOf(name, () => realm.time())),
  ];
  if (new Set(served.map(({ name }) => name)).size < served.length)
    throw new TypeError("two of the worker's kinds have the same name");
  return served;
}

/** Another worker got there first, or has an earlier message in hand, or the inbox has just filled. */
const raced = new Set(["OutputNotFound", "OutOfOrder", "InboxFull"]);

/** Admits the messages that wait for processes of one kind. They join batches in the order that they are listed. */
function deliveries(context: WorkerContext, kind: string): Work<number> {
  return {
    what: `messages to ${kind}`,
    tasksMax: pollerLimits.tasksMax,
    async poll(selection, options) {
      const { body } = await context.realm.query("outputs", { kinds: [kind], ...selection }, options);
      return { ...body, items: body.items.flatMap((item) => ("message" in item ? item.message.id : [])) };
    },
    idOf: (id) => id,
    async handle(id) {
      const delivered = await context.realm.operate({ deliver: id });
      if (delivered.outcome !== "accepted" && !raced.has(delivered.error.code)) {
        throw new RealmError(delivered.error);
      }
    },
  };
}
