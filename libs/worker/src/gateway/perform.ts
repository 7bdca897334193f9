import { RealmError } from "#client/transit/outcomes";
import type { AwaitOptions } from "#client/transit/process";
import type { Realm } from "#client/transit/realm";
import type { RunResult, WorkflowRun } from "#client/transit/workflows/run";
import type { Allowance } from "./admission.ts";
import { type Call, valueIn } from "./calls.ts";
import type { RealmLink } from "./realm-link.ts";
import { answer, type Reply, unaccepted } from "./replies.ts";
import { gatewayLimits } from "./settings.ts";

/** Does what a call asks. Once a write is accepted the reply says so, whatever comes of the wait. */
export async function perform(
  link: RealmLink,
  subject: string,
  call: Call,
  { read, hasRoom }: Allowance,
): Promise<Reply> {
  const body = await read(gatewayLimits.bodyBytesMax);
  const { verb, kind, id, deduplicationKey, sentAt, traceparent, waitMs: timeoutMs } = call;
  if (verb === "await") {
    const result = await link.wait(
      link.read((realm) => lookAt(realm.workflow(kind, id), { timeoutMs, hasRoom })),
    );
    return answer({ id, result });
  }
  const value = valueIn(body);
  let sender!: Realm;
  const sent = await link.write(body.length, (realm) => {
    sender = realm;
    if (verb === "send") return realm.process(kind, id).send(value, { deduplicationKey, sentAt });
    const run = realm.workflow(kind, id);
    if (verb === "signal") return run.signal(call.signal, value, { deduplicationKey, sentAt });
    return run.start(value, { labels: { subject }, traceparent, sentAt });
  });
  const named = verb === "start" ? { id } : {};
  if (sent.outcome !== "accepted") {
    const reply = unaccepted(sent);
    return { ...reply, body: { ...reply.body, ...named } };
  }
  if (timeoutMs === 0) return answer({ outcome: "accepted", ...named });
  // Only the principal that sent a message may read its reply.
  const awaited: Promise<object> =
    verb === "start"
      ? sender.workflow(kind, id).result({ timeoutMs, hasRoom })
      : sender.process(kind, id).result(sent.value, { timeoutMs, hasRoom });
  const seen = await link.wait(awaited).catch((error: unknown) => {
    link.report("the gateway cannot read a result", error);
    return { outcome: "forgotten" };
  });
  return answer({ outcome: "accepted", ...named, result: { ...seen, sent: undefined } });
}

/** However short the wait, a run that has ended gives its result. */
async function lookAt(run: WorkflowRun, { timeoutMs, hasRoom }: AwaitOptions): Promise<RunResult<unknown>> {
  try {
    const info = await run.info();
    if (!info) return { outcome: "forgotten" };
    if (info.endedAt !== undefined || info.status === "blocked") return await run.result({ hasRoom });
    return timeoutMs === 0 ? { outcome: "waiting" } : await run.result({ timeoutMs, hasRoom });
  } catch (error) {
    if (!(error instanceof RealmError)) throw error;
    return { outcome: "waiting", error: { code: error.code, message: error.message } };
  }
}
