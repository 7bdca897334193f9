import { decodeValue, encodeValue } from "#client/transit/json-values";
import { type CommandOutcome, type PendingCommand, RealmError } from "#client/transit/outcomes";
import type { Realm } from "#client/transit/realm";
import type { Outcome, RealmAction, RealmSeen, Write } from "./format.ts";
import { Recorder } from "./recorder.ts";

export function outcomeOf(result: CommandOutcome): Outcome {
  if (result.outcome === "accepted") return { outcome: "accepted", position: result.value.position };
  return { outcome: result.outcome, error: result.error.code };
}

/** A query may fail under a fault. Anything else that is thrown is a bug. */
export function unlessUnanswered(error: unknown): undefined {
  if (!(error instanceof RealmError)) throw error;
}

/** Every input that waits in a process's inbox, which is all that it was given if nothing runs it. */
export async function inboxOf<Value>(realm: Realm, kind: string, key: string): Promise<Value[]> {
  const info = await realm.process(kind, key).info();
  const values: Value[] = [];
  for (let from = 1; info; ) {
    const { inputs } = (await realm.query("inputs", { pid: info.pid, from, limit: 256 })).body;
    if (inputs.length === 0) break;
    for (const { value } of inputs) values.push(decodeValue(value, "an input"));
    from = inputs.at(-1).number + 1;
  }
  return values;
}

/** Makes and records calls on the processes of one kind. A turn must add 1 to `turns` in its state. */
export class RealmCalls extends Recorder<RealmAction, RealmSeen> {
  constructor(
    readonly kind: string,
    firstId?: number,
  ) {
    super(firstId);
  }

  /** With `sentAt` it has a deduplication key. `pending` is there if the outcome is uncertain. */
  async send(realm: Realm, process: string, sentAt?: number) {
    const write = this.begin({ process });
    const result = await realm.operate(this.operation(write, sentAt));
    this.answer(write, outcomeOf(result));
    return { write, pending: result.outcome === "uncertain" ? result.pending : undefined };
  }

  async settle(realm: Realm, write: Write<RealmAction>, pending: PendingCommand) {
    this.answer(write, outcomeOf(await realm.settle(pending)));
  }

  /** Sends an accepted write's deduplication key again, as a new command, which must queue nothing. */
  async duplicate(realm: Realm, write: Write<RealmAction>, sentAt: number) {
    await realm.operate(this.operation(write, sentAt));
  }

  inspect(via: string, realm: Realm, process: string) {
    return this.read(via, async () => {
      const { position, body } = await realm.query("inspection", { process: this.address(process) });
      if (!body.process) return { position, seen: { process, received: 0 } };
      const inputs = body.process.process.next_input - 1;
      const turns = decodeValue<{ turns: number }>(body.process.state, "the state")?.turns ?? 0;
      const received = inputs + body.process.process.queued;
      return { position, seen: { process, received, consumed: { inputs, turns } } };
    });
  }

  private address(key: string) {
    return { named: { kind: this.kind, key } };
  }

  protected operation({ id, action }: Write<RealmAction>, sentAt: number | undefined) {
    const deduplication = sentAt === undefined ? null : { key: `${id}`, sent_at: sentAt };
    return { send: { to: this.address(action.process), value: encodeValue(id, "the id"), deduplication } };
  }
}
