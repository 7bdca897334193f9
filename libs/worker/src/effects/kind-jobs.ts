import type { EffectRecord } from "#client/transit/workflows/step-results";
import type { DueEffect } from "#protocol/transit/effects";
import type { WorkerContext } from "../context.ts";
import type { Kind } from "../kind.ts";
import { attemptMsDefault, type Effect } from "./effect.ts";
import type { Jobs } from "./executor.ts";

/** The effects that a kind lists, by name. */
export function jobsOfKind(context: WorkerContext, kind: Kind): Jobs {
  const definitionOf = (due: DueEffect): Effect | undefined =>
    kind.effects.find(({ name }) => name === due.name);
  const payloadOf = async ({ name, value }: DueEffect): Promise<EffectRecord> =>
    (await context.values.decode<EffectRecord | undefined>(value, `the payload of ${name}`)) ?? {};
  return {
    kind: kind.name,
    version: kind.version,
    timeoutMsOf: (due) => definitionOf(due)?.timeoutMs ?? attemptMsDefault,
    tagOf: async (due) => (await payloadOf(due)).tag,
    async find(due) {
      const effect = definitionOf(due);
      if (!effect) return { stuck: `this worker has no effect named ${due.name}` };
      const { id, source } = due;
      const { tag, input } = await payloadOf(due);
      const what = `effect ${effect.name} of ${source.kind} ${JSON.stringify(source.key ?? source.pid)}`;
      return {
        what,
        tag,
        retries: due.idempotent ? effect.retry : undefined,
        timeoutMs: effect.timeoutMs,
        run: (attempt) =>
          effect.run(input, { idempotencyKey: `${context.realm.name}/${id}`, source, ...attempt }),
        concluded({ status }) {
          if (status !== "ok" && due.source_retired)
            context.report(`${what} ended ${status} after its process retired`);
        },
      };
    },
  };
}
