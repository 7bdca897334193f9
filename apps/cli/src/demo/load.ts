import { setTimeout as pause } from "node:timers/promises";
import type { Board } from "#client/board/board";
import type { WriteOutcome } from "#client/board/writer";
import type { Transport } from "#client/http/transport";
import { connect } from "#client/node";
import { nodeRuntime } from "#client/node-runtime";
import { header } from "#protocol/headers";

/** At most 200 writes a second, which a small machine keeps up with. */
const writers = 8;
const paceMs = 40;

export const counter = { entity: "totals", id: "orders", column: "count" };

/** What the writers saw during one act. */
export interface Observed {
  latenciesMs: number[];
  servedBy: Map<string, number>;
  hedged: number;
}

/** Writers that each place one order after another, and never try one again but through the client. */
export class Load {
  readonly board: Board;
  readonly outcomes = new Map<string, WriteOutcome["outcome"]>();
  /** The node that answered the latest unhedged write, and so the one that the router prefers. */
  server: string | undefined;
  #observed: Observed = { latenciesMs: [], servedBy: new Map(), hedged: 0 };
  #placed = 0;

  constructor(url: string) {
    const runtime = { transport: this.#observing(nodeRuntime.transport) };
    // Joined writes would share a reply, and so its headers.
    this.board = connect({ url, join: false, runtime }).board("demo");
  }

  /** Creates the counter. */
  prepare(): Promise<WriteOutcome> {
    return this.board.entity(counter.entity).insert([{ id: counter.id, [counter.column]: 0 }]);
  }

  /** Writes for `ms`. `fault` strikes early on, while a write is in flight. */
  async run(ms: number, fault?: () => void): Promise<Observed> {
    const observed: Observed = { latenciesMs: [], servedBy: new Map(), hedged: 0 };
    this.#observed = observed;
    const endsAt = performance.now() + ms;
    const write = async (writer: number): Promise<void> => {
      await pause((writer * paceMs) / writers);
      for (let round = 0; round < 3 || performance.now() < endsAt; round++) {
        const placed = this.#place(observed);
        if (writer === 0 && round === 1 && fault) await pause(1).then(fault);
        await Promise.all([placed, pause(paceMs)]);
      }
    };
    await Promise.all(Array.from({ length: writers }, (_, writer) => write(writer)));
    return observed;
  }

  /** The row may replace itself, so that nothing but the write's key keeps a second copy from counting again. */
  async #place({ latenciesMs }: Observed): Promise<void> {
    const id = `order-${++this.#placed}`;
    const startedAt = performance.now();
    const { outcome } = await this.board.batch([
      { kind: "insert", entity: "orders", rows: [{ id }], onConflict: "replace" },
      { kind: "update", entity: counter.entity, increment: { [counter.id]: { [counter.column]: 1 } } },
    ]);
    latenciesMs.push(performance.now() - startedAt);
    this.outcomes.set(id, outcome);
  }

  #observing(transport: Transport): Transport {
    const send: Transport["send"] = (request) => {
      const exchange = transport.send(request);
      void exchange.delivery.then((reply) => {
        if (reply.kind !== "reply" || reply.header(header.outcome) !== "settled") return;
        const node = reply.header(header.servedBy);
        if (node === undefined || !request.path.endsWith("mutate.batch")) return;
        const observed = this.#observed;
        observed.servedBy.set(node, (observed.servedBy.get(node) ?? 0) + 1);
        if (reply.header(header.hedged) === "true") observed.hedged++;
        else this.server = node;
      });
      return exchange;
    };
    return { send, stream: (request, signal) => transport.stream(request, signal) };
  }
}
