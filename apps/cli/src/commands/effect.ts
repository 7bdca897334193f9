import { encodeValue, everyItem, type Realm } from "#client/node";
import { OperatorError } from "#operator/messages";
import { setting } from "#operator/settings";
import { type EffectStatus, effectStatus } from "#protocol/transit/effects";
import { transitLimits } from "#protocol/transit/limits";
import type { PendingEffect } from "#protocol/transit/outputs";
import { checked } from "../arguments.ts";
import { defineRealmCommand } from "../realms/access.ts";
import { cellOf, idOf, joinKind, jsonOf, type Shown, shown } from "../realms/arguments.ts";
import { accepted } from "../realms/outcomes.ts";
import { listFlags, printList } from "../terminal.ts";

type ShownEffect = Omit<PendingEffect, "value"> & { value: Shown };

async function* pendingEffects(realm: Realm, kinds: string[]): AsyncIterable<ShownEffect> {
  const selector = { kinds, limit: transitLimits.pageItemsMax };
  for await (const effect of everyItem(
    async (after) => (await realm.query("pending_effects", { ...selector, after })).body,
  )) {
    const { id, source, step, name, value, idempotent, attempts, running_by: attempted_by } = effect;
    yield { id, source, name: step ?? name, value: shown(value), idempotent, attempts, attempted_by };
  }
}

export const list = defineRealmCommand({
  flags: { kind: setting.list("Only the effects of this kind's processes."), ...listFlags },
  run: (realm, given) =>
    printList(
      pendingEffects(realm, given.kind),
      given,
      ({ id, source, name, idempotent, attempts, value }) => ({
        id,
        source: source.key === null ? source.pid : joinKind(source.kind, source.key),
        name,
        idempotent,
        attempts,
        value: cellOf(value),
      }),
    ),
});

export const resolve = defineRealmCommand({
  arguments: { id: "The effect's id.", status: "What the process is told: ok, failed or unknown." },
  flags: { value: setting.optionalText("The result, as JSON, for ok and failed.") },
  async run(realm, given) {
    const output = idOf("an effect's id", given.id);
    const result = resultOf(given);
    const { attempts, value } = await findEffect(realm, output);
    // If an executor has made another attempt since, this is rejected.
    accepted(await realm.command({ conclude: { effect: { output }, attempt: attempts, ...result(value) } }));
    console.log(`Resolved effect ${output} as ${given.status}`);
  },
});

/** An unknown result is the effect's own payload, which has its tag. */
function resultOf(given: {
  status: string;
  value: string | undefined;
}): (payload: Shown) => { status: EffectStatus; value: string } {
  const status = checked("the status", effectStatus, given.status);
  const value = given.value === undefined ? "" : encodeValue(jsonOf("--value", given.value), "--value");
  if (status !== "unknown") return () => ({ status, value });
  if (value !== "") throw new OperatorError("an unknown result has no --value");
  return (payload) => ({ status, value: "hex" in payload ? payload.hex : encodeValue(payload.json) });
}

async function findEffect(realm: Realm, id: number): Promise<ShownEffect> {
  for await (const effect of pendingEffects(realm, [])) if (effect.id === id) return effect;
  throw new OperatorError(`no effect ${id} is pending`);
}
