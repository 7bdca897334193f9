import { expect } from "vitest";
import { boardMachine } from "#authority/board/machine";
import { rowsOf } from "#authority/board/tables";
import { replicaSettings } from "#authority/replica/environment";
import { Replica } from "#authority/replica/replica";
import { systemRuntime } from "#authority/replica/runtime";
import { memoryStore } from "#harness/memory-store";
import { sqlSnapshot } from "#node/boards/sql-snapshot";
import { defaultsOf } from "#operator/settings";
import { finish, taskOf } from "#protocol/task";
import { Resources } from "#storage/resources";
import { LocalBoard } from "../../../libs/authority/test/board/local-board.ts";
import { ask, startEngine } from "../../../libs/sql/test/fixtures.ts";

const sharedEngine = startEngine();
let boards = 0;

/** A replica with a SQL engine. `model` decides its writes and holds its rows in plain memory. */
export class Board {
  readonly log = { kind: "board", name: `b${++boards}` } as const;
  readonly store = memoryStore();
  readonly seen = { checkpoint: 0, merge: 0, compactionFailed: 0 };
  model = new LocalBoard();
  replica = this.open();
  engine = sharedEngine;
  now = () => 0;

  /** With blocks of 8 KiB, in a cache that holds a few. */
  open() {
    const settings = { ...defaultsOf(replicaSettings), checkpointBytesMin: 2 ** 24, collectAfterMs: 0 };
    const observe = (_log, { kind }) => kind in this.seen && this.seen[kind]++;
    const resources = new Resources({ blockCacheBytesMax: 65_536 });
    const environment = { store: this.store, resources, runtime: systemRuntime, settings, observe };
    return new Replica(environment, this.log, boardMachine);
  }

  async change(procedure, input, by = this.replica) {
    const { model } = this;
    expect(model.write(procedure, { ...input, idempotencyKey: `k${model.now}` })).toMatchObject({
      status: "ok",
    });
    const record = finish(boardMachine.decode(model.log.pop()));
    const ids = input.ids ?? input.rows?.map(({ id }) => id) ?? [];
    const likely = (state) => ids.map((id) => state.needForRow(rowsOf(state, "items"), id));
    const written = await by.submitTask((overlay) => taskOf(() => void overlay.emit(record)), { likely });
    expect(written).toMatchObject({ kind: "settled" });
  }

  async flush(by = this.replica) {
    await by.rest();
    await by.merged();
  }

  async head() {
    return (await this.replica.read()).reply;
  }

  /** The rows, or else the error or the refusal, and what the engine did for them. */
  async query(sql, head?) {
    const { engine, replica } = this;
    const before = engine.stats();
    const result = await replica.reads.atHead(
      async (snapshot) => ask(engine, this.log.name, await sqlSnapshot(replica, snapshot, this.now), sql),
      head,
    );
    const { sqlLoads, sqlUpdates } = engine.stats();
    return {
      rows: result.reply?.rows ?? result.reply ?? result,
      loads: sqlLoads - before.sqlLoads,
      updates: sqlUpdates - before.sqlUpdates,
    };
  }

  /** Every read of an object goes through `read`, which is given the real one. */
  intercept(read) {
    const { objects } = this.store;
    const { get } = objects;
    objects.get = (log, name, range) => read(name, () => get.call(objects, log, name, range), range);
    return () => {
      objects.get = get;
    };
  }
}

export const idOf = (n) => `r${String(n).padStart(4, "0")}`;
export const numbered = (count, from = 0) =>
  Array.from({ length: count }, (_, n) => ({ id: idOf(from + n), n: 1, pad: "x".repeat(2000) }));
