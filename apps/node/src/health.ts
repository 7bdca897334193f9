import type { FastifyInstance } from "fastify";
import { asUnavailable } from "#journal/failures";
import type { JournalUnavailable } from "#journal/journal";
import type { Store } from "#journal/store";
import { conditionOf } from "#protocol/conditions";
import { header } from "#protocol/headers";
import type { NodeVitals } from "#protocol/router-status";
import { trunkTarget } from "#server/frames/trunk";
import manifest from "../../../package.json" with { type: "json" };
import type { NodeContext } from "./context.ts";
import { failure } from "./realms/answers.ts";
import { respond, stamp } from "./routes.ts";

const refreshMs = 1000;
/** Once `upgrade` has run, no other node serves, so routers should learn of this one soon. */
const refreshWhileWaitingMs = 100;

interface JournalCheck {
  /** A journal that only refuses appends is up: routers must go on sending reads, and deletes that make room. */
  isUp: boolean;
  problem?: JournalUnavailable;
}

/**
 * `/health`. It answers at once, from the latest background check of the journal, except with the native surface
 * alone, whose spec wants a check for each request. The object store has no say, since warm logs go on without it.
 * Answers a function that makes a check at once.
 */
export function serveHealth(
  server: FastifyInstance,
  node: NodeContext,
  guarded: boolean,
): () => Promise<unknown> {
  const { settings, store, metrics, conditions } = node;
  let latest: JournalCheck = { isUp: true };
  let vitals: string | undefined;
  const check = async (): Promise<JournalCheck> => {
    const found = await checkJournal(store);
    if (node.draining.aborted) return found;
    const before = latest.problem?.fault;
    if (before && before !== found.problem?.fault) conditions.clear(before);
    if (found.problem) conditions.raise(found.problem.fault, found.problem.message);
    latest = found;
    metrics.isJournalUp = found.isUp;
    return found;
  };
  const refresh = async (): Promise<void> => {
    const began = node.runtime.now();
    await check();
    const journalMs = node.runtime.now() - began;
    metrics.journalCheckSeconds.observe(journalMs / 1000);
    vitals = JSON.stringify(vitalsOf(node, journalMs));
    clearTimeout(timer);
    const isWaiting = latest.problem?.fault === "journal_needs_upgrade";
    if (!node.draining.aborted) timer = setTimeout(refresh, isWaiting ? refreshWhileWaitingMs : refreshMs);
  };
  let timer = setTimeout(refresh, refreshMs);
  node.draining.addEventListener("abort", () => clearTimeout(timer));

  const slots = [settings.ordinaryRequestsMax, settings.waitsMax, settings.controlsMax].join();
  server.get("/health", async (_request, reply) => {
    reply.header(header.auth, guarded ? "on" : "off");
    reply.header(header.version, manifest.version).header(header.installation, store.installation.id);
    const { isUp, problem } = settings.surface === "native" ? await check() : latest;
    const { active } = conditions;
    const outage = isUp ? active.find((cause) => conditionOf(cause).leavesService) : problem?.fault;
    if (active.length > 0) reply.header(header.conditions, active.join());
    reply.header(header.ownTime, Date.now());
    const { overridden } = node.limits;
    if (overridden.length > 0) reply.header(header.overridden, overridden.join("; "));
    if (settings.surface === "native") reply.header(header.slots, slots);
    else reply.header(header.trunk, trunkTarget);
    if (vitals && settings.surface !== "native") reply.header(header.vitals, vitals);
    if (settings.corsOrigin.length > 0) reply.header(header.origins, settings.corsOrigin.join(" "));
    if (settings.surface === "native" && outage) {
      const { problem } = conditionOf(outage);
      return respond(node, reply, "health", {
        ...failure("AuthorityUnavailable"),
        label: "refused",
        problem,
      });
    }
    const body = {
      ...(settings.surface !== "native" && { ok: true, nodeId: settings.id }),
      ...(settings.surface !== "boards" && { ready: true, profile: "native_v1" }),
      ...(outage && { ready: false }),
      ...(settings.surface !== "native" && active.length > 0 && { conditions: active }),
    };
    return stamp(node, reply, "settled").send(body);
  });
  return refresh;
}

function vitalsOf({ replicas, store, metrics, settings }: NodeContext, journalMs: number): NodeVitals {
  let stoppedLogs = 0;
  for (const { stopped } of replicas.replicas())
    if (stopped?.reason === "quarantined" || stopped?.reason === "corrupt") stoppedLogs++;
  const archive = { lagMs: Math.round(metrics.archiveLagMs()), lagMsMax: settings.archiveLagMs };
  return {
    journalMs: Math.round(10 * journalMs) / 10,
    stoppedLogs,
    ...(store.installation.objects && { archive }),
  };
}

function checkJournal(store: Store): Promise<JournalCheck> {
  return store.ping().then(
    (problem) => ({ isUp: true, problem }),
    (error) => ({ isUp: false, problem: asUnavailable(error) }),
  );
}
