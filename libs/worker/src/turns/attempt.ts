import { concatBytes } from "@noble/hashes/utils.js";
import { decodeValue, encodeLarge } from "#client/transit/json-values";
import type { CheckedOperation } from "#client/transit/operations";
import type { Realm } from "#client/transit/realm";
import type { EffectRecord } from "#client/transit/workflows/step-results";
import type { Change } from "#protocol/board/changes";
import type { Input, ProcessInfo } from "#protocol/transit/processes";
import { untag } from "#protocol/transit/values";
import type { WorkerContext } from "../context.ts";
import type { EffectOutcome } from "../effects/effect.ts";
import type { Kind } from "../kind.ts";
import { withinTime } from "../user-code.ts";
import { Interrupted } from "./failures.ts";
import { fitTurn } from "./fit.ts";
import { Draft, Turn } from "./turn.ts";
import { wholeChange } from "./whole-change.ts";

/** Between looks at a board change whose parts are still arriving. */
const partsWaitMs = 200;

/** A process between two turns. `state` is in hex, and perhaps a reference. */
export interface ProcessVersion {
  revision: number;
  input: number;
  state: string;
  /** Of the kind that wrote the state. */
  version: number;
}

/** A turn that is ready to be committed. */
export interface Decided {
  operation: CheckedOperation;
  /** Set if the turn writes or deletes blocks, and so must travel alone. */
  blocks: Uint8Array | undefined;
  retires: boolean;
  after: ProcessVersion;
}

/** What every turn of one run shares. */
export interface RunScope {
  context: WorkerContext;
  kind: Kind;
  process: ProcessInfo;
  realmForReading(): Promise<Realm>;
}

/** Runs the handler once, on a state of its own. Throws what it throws, or why its turn cannot be stored. */
export async function attemptTurn(scope: RunScope, before: ProcessVersion, input: Input): Promise<Decided> {
  const { pid, generation } = scope.process;
  const draft = new Draft(scope.realmForReading);
  const whole =
    "board_change" in input.origin ? await wholeChange(scope.context.realm, pid, input) : undefined;
  if (whole?.kind === "incomplete") throw new Interrupted(partsWaitMs);
  const { values } = scope.context;
  const [stored, value] = await Promise.all([values.load(before.state), values.load(input.value)]);
  let { version } = before;
  let state = stored;
  let reply: string | null = null;
  if (whole?.kind !== "nothing") {
    const { turn, returned } = await handle(
      scope,
      draft,
      { state, version },
      { ...input, value },
      whole?.change,
    );
    state = encodeLarge(turn.state, "the state");
    version = scope.kind.version;
    if ("external" in input.origin && returned !== undefined) reply = encodeLarge(returned, "the reply");
  }
  if (version > 1) draft.outputs.push({ version });

  const expects = [];
  for (const [resource, revision] of draft.revisions) expects.push({ resource, revision: await revision });
  const blocks = [...draft.blocks.values()];
  const operation = await fitTurn(
    {
      pid,
      generation,
      revision: before.revision,
      input: input.number,
      state: state === stored ? null : state,
      reply,
      outputs: draft.outputs,
      expects,
      writes: [...draft.writes.values()],
      blocks: blocks.map(({ resource, key, descriptor }) => ({ resource, key, descriptor })),
      retire: draft.retires,
    },
    values,
  );
  return {
    operation,
    blocks: blocks.length > 0 ? concatBytes(...blocks.flatMap(({ bytes }) => bytes ?? [])) : undefined,
    retires: draft.retires,
    after: { revision: before.revision + 1, input: input.number + 1, state, version },
  };
}

async function handle(
  { context, kind, process }: RunScope,
  draft: Draft,
  before: Pick<ProcessVersion, "state" | "version">,
  input: Input,
  change: Change | undefined,
): Promise<{ turn: Turn; returned: unknown }> {
  try {
    const turn = new Turn(draft, kind.effects, process, input, stateOf(kind, process, before));
    const returned = await withinTime(
      dispatch(kind, turn, input.value, change),
      kind.timeoutMs,
      context.runtime.clock,
    );
    return { turn, returned };
  } finally {
    draft.isOver = true;
  }
}

function stateOf(
  kind: Kind,
  { key }: ProcessInfo,
  before: Pick<ProcessVersion, "state" | "version">,
): unknown {
  // `initial` may hand out one object to every process, which a handler would then change for all of them.
  if (before.state === "") return decodeValue(encodeLarge(kind.initial?.(key ?? ""), "the initial state"));
  const held = decodeValue(before.state, "the state");
  if (before.version >= kind.version || !kind.migrate) return held;
  const migrated = kind.migrate(held, before.version);
  if (migrated === undefined) throw new TypeError("migrate must return the new state, and returned nothing");
  return migrated;
}

type Handler = Extract<keyof Kind, `on${string}`>;

/** Calls the handler for the turn's input, and returns what it does. `change` is a board change's parts, joined. */
function dispatch(kind: Kind, turn: Turn, value: string, change: Change | undefined): unknown {
  const handler = <Name extends Handler>(name: Name): NonNullable<Kind[Name]> => {
    const found = kind[name];
    if (!found) throw new Error(`kind ${kind.name} has no ${name}, which this input needs`);
    return found;
  };
  const { tag, body } = untag(turn.origin);
  switch (tag) {
    case "external":
    case "process":
    case "timer":
      return handler("onMessage")(turn, decodeValue(value, "the message"));
    case "effect":
      if (body.status === "ok" && !kind.onEffect) return undefined;
      return handler("onEffect")(turn, outcomeOf(body, value));
    case "undelivered": {
      const message = decodeValue(value, "the message");
      return handler("onUndelivered")(turn, { to: body.to, code: body.err, message });
    }
    case "board_rejection":
      return handler("onBoardRejection")(turn, { board: body.board, error: decodeValue(value, "the error") });
    case "board_change": {
      const { board, subscription } = body;
      return handler("onBoardChange")(turn, change as Change, { board, subscription });
    }
    case "start":
    case "step":
    case "cancel":
      throw new Error(`it is a run, and this worker has ${kind.name} as a kind, not as a workflow`);
  }
}

function outcomeOf({ name, status }: Pick<EffectOutcome, "name" | "status">, hex: string): EffectOutcome {
  const { tag, value, reason, ran } = decodeValue<EffectRecord | undefined>(hex, "the effect's result") ?? {};
  if (status === "ok") return { name, tag, status, value };
  if (status === "failed") return { name, tag, status, reason: reason ?? "", ...(ran && { ran }) };
  return { name, tag, status, ...(reason !== undefined && { reason }) };
}
