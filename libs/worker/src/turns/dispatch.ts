import { decodeValue } from "#client/transit/json-values";
import type { Change } from "#protocol/board/changes";
import { untag } from "#protocol/transit/values";
import type { EffectOutcome, EffectRecord } from "../effects/effect.ts";
import type { Kind } from "../kind.ts";
import type { Turn } from "./turn.ts";

type Handler = Extract<keyof Kind, `on${string}`>;

/** Calls the handler for the turn's input, and returns what it does. `change` is a board change's parts, joined. */
export function dispatch(kind: Kind, turn: Turn, value: string, change: Change | undefined): unknown {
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
  }
}

function outcomeOf({ name, status }: Pick<EffectOutcome, "name" | "status">, hex: string): EffectOutcome {
  const { tag, value, reason = "" } = decodeValue<EffectRecord | undefined>(hex, "the effect's result") ?? {};
  if (status === "ok") return { name, tag, status, value };
  return status === "failed" ? { name, tag, status, reason } : { name, tag, status };
}
