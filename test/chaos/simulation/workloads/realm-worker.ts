import { decodeValue, encodeValue } from "#client/transit/json-values";
import type { Realm } from "#client/transit/realm";
import type { OperationInput } from "#protocol/transit/commands";
import type { RunnableProcess } from "#protocol/transit/processes";

/** Each turn of a relay counts itself in the state, and passes its input on to the sink with the same key. */
function turnsOf({ process: { pid, key, revision }, state, inputs }: RunnableProcess): OperationInput[] {
  const turns = decodeValue<{ turns: number } | undefined>(state, "the state")?.turns ?? 0;
  const to = { named: { kind: "sink", key: key as string } };
  return inputs.map(({ number, value }, index) => {
    const basis = { pid, revision: revision + index, input: number };
    const counted = encodeValue({ turns: turns + index + 1 }, "the state");
    return { turn: { ...basis, state: counted, outputs: [{ send: { to, value } }] } };
  });
}

/**
 * Takes the turns that are due, and delivers what they sent. It leaves its doubts alone and knows of no rival,
 * so only the realm keeps either from happening twice. Answers whether it found anything to do.
 */
export async function work(realm: Realm, waitMs = 0): Promise<boolean> {
  const wait = waitMs > 0 ? { position: 1, ms: waitMs } : undefined;
  const runnable = (await realm.query("runnable", { kinds: ["relay"], inputs: 32 }, { wait })).body.items;
  await Promise.all(runnable.flatMap(turnsOf).map((turn) => realm.operate(turn)));
  const outputs = (await realm.query("outputs", {})).body.items;
  await Promise.all(outputs.map((each) => "message" in each && realm.operate({ deliver: each.message.id })));
  return runnable.length + outputs.length > 0;
}
