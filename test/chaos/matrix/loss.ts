import { expect } from "vitest";
import { until } from "#harness/until";
import { inboxOf } from "../history/realm-calls.ts";
import { Random } from "../random.ts";
import { type Rig, realmName } from "./rig.ts";
import { Round } from "./round.ts";
import { expectNoService } from "./service.ts";

interface StaleFailover {
  /** From now on, the replica that will be promoted gets nothing. */
  fallBehind(): Promise<void>;
  promote(): Promise<void>;
}

/** Loses acknowledged writes on both surfaces, and follows what an operator and the callers then see. */
export async function expectLossHandled(rig: Rig, failover: StaleFailover) {
  const [name] = rig.boards;
  const board = rig.client.board(name);
  const envelopes: string[] = [];
  const store = {
    load: async () => [],
    save: async (_, text) => void envelopes.push(text),
    remove: async () => {},
  };
  const realm = rig.rootAt(rig.cluster.url, undefined, store);

  async function write(id: string) {
    const { write: saved } = await board.prepare("mutate.insert", { rows: [{ id }] });
    const [written, sent] = [await board.send(saved), await realm.process("mailbox", "m").send(id)];
    expect([written.outcome, sent.outcome]).toEqual(["accepted", "accepted"]);
    return {
      saved,
      written,
      sent,
      pending: { principal: 0, ...sent.value, item: 0, envelope: envelopes.at(-1) },
    };
  }

  const kept = await write("kept");
  await failover.fallBehind();
  const lost = await write("lost");
  // Only a node that has seen a head can miss it.
  for (const node of rig.cluster.nodes) {
    await node.value(name, "rows.get", { ids: [] });
    await rig.rootAt(node.url).inspect("realm", {});
  }
  const watching = board.watch({ after: lost.written.value.seq }).next();
  const watchEnded = expect(watching).rejects.toMatchObject({ _tag: "LogQuarantined" });
  await failover.promote();

  await watchEnded;
  for (const node of rig.cluster.nodes) {
    await until("the node has found the loss", () =>
      rig
        .rootAt(node.url)
        .inspect("realm", {})
        .then(
          () => false,
          ({ code }) => code === "LogQuarantined",
        ),
    );
  }
  // The quarantine is in the journal, so a node that remembers nothing keeps it too.
  await rig.cluster.nodes[0].restart();
  await expectNoService(rig, name, "LogQuarantined");
  expect(await board.resolve(lost.saved)).toMatchObject({ outcome: "uncertain" });

  const accepted = await rig.operate("accept-loss", "--all");
  expect(accepted).toMatchObject({ code: 0, stdout: expect.stringContaining(`board ${name}`) });
  expect(accepted.stdout).toContain(`realm ${realmName}`);

  const feed = board.watch({ after: lost.written.value.seq });
  const resync = (await feed.next()).value;
  expect(resync).toMatchObject({ kind: "resync" });
  const fresh = await write("fresh");
  expect((await feed.next()).value).toMatchObject({ seq: fresh.written.value.seq });
  await feed.return(undefined);
  expect(resync.from).toBeGreaterThan(lost.written.value.seq);
  expect(fresh.sent.value.position).toBeGreaterThan(lost.sent.value.position);

  // What was lost was once called accepted, so it may never be called rejected, nor be applied afresh.
  const forgotten = { outcome: "uncertain", error: { _tag: "HistoryReclaimed" } };
  expect(await board.resolve(lost.saved)).toMatchObject(forgotten);
  expect(await board.send(lost.saved)).toMatchObject(forgotten);
  expect(await realm.settle(lost.pending)).toMatchObject({
    outcome: "uncertain",
    error: { code: "HistoryReclaimed" },
  });
  expect(await board.send(kept.saved)).toEqual(kept.written);
  expect((await board.query("SELECT id FROM {{items}} ORDER BY _seq")).rows).toEqual([
    { id: "kept" },
    { id: "fresh" },
  ]);
  expect(await inboxOf(realm, "mailbox", "m")).toEqual(["kept", "fresh"]);

  await realm.operate({ retire: { pid: (await realm.process("mailbox", "m").info()).pid } });
  await Round.run(rig, new Random(3), async () => {});
}
