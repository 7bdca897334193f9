import type { LargeValues } from "#client/transit/large-values";
import { type CheckedOperation, checkOperation, operationBytesMax } from "#client/transit/operations";
import { transitLimits } from "#protocol/transit/limits";
import type { Turn } from "#protocol/transit/turns";
import { untag } from "#protocol/transit/values";

/** A shorter value would gain little by becoming a reference. */
const stagedBytesMin = 256;

interface Slot {
  value: string;
  bytesMax: number;
  put(value: string): void;
}

function slotsOf(turn: Omit<Turn, "follows">): Slot[] {
  const slotOf = <Field extends string>(
    owner: { [F in Field]: string | null },
    field: Field,
    bytesMax: number,
  ): Slot => ({
    value: owner[field] ?? "",
    bytesMax,
    put: (value) => Object.assign(owner, { [field]: value }),
  });
  const { stateBytesMax, valueBytesMax } = transitLimits;
  const slots = [slotOf(turn, "state", stateBytesMax), slotOf(turn, "reply", valueBytesMax)];
  for (const output of turn.outputs) {
    const { tag, body } = untag(output);
    if (tag === "version" || tag === "cancel_effects") continue;
    if ("value" in body) slots.push(slotOf(body, "value", valueBytesMax));
    if ("mutation" in body) slots.push(slotOf(body, "mutation", valueBytesMax));
  }
  return slots;
}

/** Makes a turn fit one command, by staging its longest values. Throws if it cannot. It changes `turn`. */
export async function fitTurn(turn: Omit<Turn, "follows">, values: LargeValues): Promise<CheckedOperation> {
  const slots = slotsOf(turn).sort((a, b) => a.value.length - b.value.length);
  const stage = async (slot: Slot): Promise<void> => slot.put(await values.store(slot.value, 0));
  const isTooLong = ({ value, bytesMax }: Slot): boolean => value.length > 2 * bytesMax;
  if (slots.some(isTooLong)) await Promise.all(slots.filter(isTooLong).map(stage));
  const others = slots.filter((slot) => !isTooLong(slot) && slot.value.length > 2 * stagedBytesMin);
  for (;;) {
    const operation = checkOperation({ turn });
    if (operation.ok) return operation;
    if (operation.err !== "RequestTooLarge")
      throw new Error(`the turn cannot be stored: ${operation.problem}`);
    const longest = others.pop();
    if (!longest) throw new Error(`the turn cannot be stored: ${tooLarge(turn)}`);
    await stage(longest);
  }
}

/** A command holds values in hex, and the manual counts them as JSON. */
function tooLarge(turn: object): string {
  const kibibytes = (bytes: number): string => (bytes / 2048).toFixed(1);
  const taken = kibibytes(Buffer.byteLength(JSON.stringify(turn)));
  return `its entries, names and short values take ${taken} KiB of JSON, and the limit is ${kibibytes(operationBytesMax)} KiB`;
}
