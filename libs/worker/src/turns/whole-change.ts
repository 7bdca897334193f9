import { decodeValue } from "#client/transit/json-values";
import type { Realm } from "#client/transit/realm";
import type { Change } from "#protocol/board/changes";
import { transitLimits } from "#protocol/transit/limits";
import type { Input } from "#protocol/transit/processes";

export type WholeChange =
  | { kind: "change"; change: Change } // Handle it in this input's turn.
  | { kind: "nothing" } // Consume the input with a turn that does nothing.
  | { kind: "incomplete" }; // Parts are still on their way: ask again later.

/** What a process should make of a queued `board_change` input. Only the first of several parts costs a read. */
export async function wholeChange(realm: Realm, pid: number, input: Input): Promise<WholeChange> {
  const first = "board_change" in input.origin ? input.origin.board_change : undefined;
  if (first?.part !== 0) return { kind: "nothing" };
  const values = [input.value];
  // Without this, every look at a large change that is still arriving would fetch all that has come.
  if (first.parts > 1 && !(await mayHaveEnded(realm, pid, input.number, first)))
    return { kind: "incomplete" };
  for (let from = input.number + 1; values.length < first.parts; ) {
    const { inputs } = (await realm.query("inputs", { pid, from, limit: transitLimits.pageItemsMax })).body;
    // The realm leaves out consumed inputs, so after a rival's turn the parts would not be this change's.
    if (inputs[0]?.number !== from) return { kind: "incomplete" };
    for (const next of inputs) {
      if (values.length === first.parts || !isOfSameFeed(next, first)) continue;
      if (next.value === "") return { kind: "nothing" };
      values.push(next.value);
    }
    from += inputs.length;
  }
  return { kind: "change", change: decodeValue(values.join(""), "the board's change") };
}

interface Feed {
  subscription: string;
  board: string;
  parts: number;
}

function isOfSameFeed({ origin }: Input, { subscription, board }: Feed): boolean {
  const from = "board_change" in origin ? origin.board_change : undefined;
  return from?.subscription === subscription && from.board === board;
}

/** False if the inbox holds nothing but the first parts of the change. */
async function mayHaveEnded(realm: Realm, pid: number, start: number, feed: Feed): Promise<boolean> {
  const { process } = (await realm.query("process", pid)).body;
  const end = process.next_input + process.queued;
  if (end - start >= feed.parts) return true;
  const [last] = (await realm.query("inputs", { pid, from: Math.max(end - 1, 0), limit: 1 })).body.inputs;
  if (!last || !isOfSameFeed(last, feed) || !("board_change" in last.origin)) return true;
  return last.origin.board_change.part !== end - 1 - start;
}
