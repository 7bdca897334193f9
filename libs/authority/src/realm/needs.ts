import type { Command, Operation } from "#protocol/transit/commands";
import type { Request } from "#protocol/transit/envelopes";
import { type Address, untag } from "#protocol/transit/values";
import type { State } from "#state/state";
import { ifLoaded, type Need } from "#state/stored-table";
import { pad, slotOf } from "./keys.ts";
import { catalogKey, findProcess } from "./processes/directory.ts";
import { inputKey } from "./processes/inbox.ts";
import * as tables from "./tables.ts";

/** What deciding a command is likely to read. Each load brings more within sight, so it is asked after each miss. */
export function* needsOf(state: State, { principal, command }: Request): Iterable<Need | undefined> {
  yield state.needForRow(tables.principals, pad(principal));
  yield state.needForRow(tables.sequences, principal);
  for (const operation of "batch" in command ? command.batch.items : [command]) {
    const address = addressIn(operation);
    if (!address) continue;
    if ("named" in address) yield state.needForRow(tables.names, slotOf({ pid: null, ...address.named }));
    const pid =
      "pid" in address
        ? address.pid
        : ifLoaded(() => state.get(tables.names, slotOf({ pid: null, ...address.named })));
    if (pid === undefined) continue;
    yield state.needForRow(tables.processes, pid);
    const process = ifLoaded(() => findProcess(state, { pid }));
    if (!process) continue;
    yield state.needForRow(tables.runnable, catalogKey(process));
    if (!("turn" in operation)) continue;
    yield state.needForRow(tables.states, pid);
    yield state.needForRow(tables.inputs, inputKey(pid, process.next));
  }
}

function addressIn(operation: Operation | Command): Address | undefined {
  const { tag, body } = untag(operation as Command);
  if (tag === "send") return body.to;
  return typeof body === "object" && "pid" in body && typeof body.pid === "number"
    ? { pid: body.pid }
    : undefined;
}
