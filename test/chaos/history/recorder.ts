import type { Operations, Outcome, Read, Write } from "./format.ts";

/** Notes calls and answers in the order in which they happen. */
export class Recorder<Action, Seen> implements Operations<Action, Seen> {
  readonly writes: Write<Action>[] = [];
  readonly reads: Read<Seen>[] = [];
  private ticks = 0;

  /** Histories that share a log must not share ids. */
  constructor(private readonly firstId = 1) {}

  /** Call it before anything is sent. */
  begin(action: Action, identified = true): Write<Action> {
    const id = this.firstId + this.writes.length;
    const write = { id, action, identified, call: ++this.ticks, answers: [] };
    this.writes.push(write);
    return write;
  }

  answer(write: Write<Action>, outcome: Outcome) {
    write.answers.push({ ...outcome, at: ++this.ticks });
  }

  /** A read that throws has claimed nothing, and is not recorded. */
  async read(via: string, ask: () => Promise<{ position: number; seen: Seen }>): Promise<Seen> {
    const call = ++this.ticks;
    const { position, seen } = await ask();
    this.reads.push({ via, call, at: ++this.ticks, position, seen });
    return seen;
  }
}
