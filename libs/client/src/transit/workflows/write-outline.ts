import { defaultEntity } from "#protocol/board/limits";
import type { MutationProcedure, Step } from "#protocol/board/mutations";

/** One step of a batch, or the whole of another write. */
export interface OutlinedStep {
  kind: Step["kind"];
  entity: string;
  /** How many rows it lists. Absent if it chooses them by a condition. */
  count?: number;
  /** The first of those rows. */
  ids?: string[];
}

/**
 * What a run's history keeps of a board write. It has no column's value, since the history is read with other rights
 * than the board, and is not erased with it.
 */
export interface WriteOutline {
  procedure: MutationProcedure;
  /** Of which `steps` has the first. */
  stepCount: number;
  steps: OutlinedStep[];
}

/** A step's note has 1,024 characters, and shares its command with the write itself. */
const outlineBytesMax = 400;
const idsMax = 5;

interface GivenStep {
  kind?: Step["kind"];
  entity?: string | undefined;
  rows?: readonly { id: string }[];
  ids?: readonly string[];
}

/** `input` must be valid for the procedure, which is one of the four that write rows. */
export function outlineOf(
  procedure: MutationProcedure,
  input: GivenStep & { steps?: GivenStep[] },
): WriteOutline {
  const given = input.steps ?? [{ ...input, kind: procedure.replace("mutate.", "") as Step["kind"] }];
  const outline: WriteOutline = { procedure, stepCount: given.length, steps: [] };
  const addIfRoom = <Item>(list: Item[], item: Item): boolean => {
    list.push(item);
    const fits = new TextEncoder().encode(JSON.stringify(outline)).length <= outlineBytesMax;
    if (!fits) list.pop();
    return fits;
  };
  // Steps come before ids, so that one step's long ids do not hide the others.
  for (const { kind, entity = defaultEntity, rows, ids } of given) {
    const count = (rows ?? ids)?.length;
    const step = { kind: kind as Step["kind"], entity, ...(count !== undefined && { count, ids: [] }) };
    if (!addIfRoom(outline.steps, step)) break;
  }
  for (const [index, { ids: kept }] of outline.steps.entries()) {
    const { rows, ids = [] } = given[index] as GivenStep;
    const first = rows?.slice(0, idsMax).map(({ id }) => id) ?? ids.slice(0, idsMax);
    if (kept) first.every((id) => addIfRoom(kept, id));
  }
  return outline;
}
