import { expect, test } from "vitest";
import { outboxLimits } from "#client/board/outbox/contents";
import { connect, type OutboxStorage } from "#client/node";
import { until } from "#harness/until";
import { browser, cluster, isWrite, lost, Network, outcomeOf, queued, record } from "./tabs.ts";

const day = 86_400_000;
const bump = { increment: { a: { n: 1 } } };
const tokenOf = (sub: string) => `e30.${Buffer.from(JSON.stringify({ sub })).toString("base64url")}.x`;

/** Lets the board forget the keys that it has now, and one of its own that is later than they are. */
async function passWeekend(direct) {
  await direct.entity("others").insert([{ id: "friday" }]);
  await cluster.jump(3 * day);
  const { url, runtime } = cluster.connection;
  await connect({ url, runtime })
    .board(direct.boardId)
    .entity("others")
    .insert([{ id: "monday" }]);
}

test("edits made over a weekend offline land in order, though the board was reached just before", async () => {
  const { openTab, network, direct } = browser();
  const friday = openTab();
  await outcomeOf(friday.insert([{ id: "a", n: 0 }]));
  network.cut();
  for (const title of ["one", "two", "three"]) await queued(friday.update([{ id: "a", title }], bump));
  await until("it has tried", () => friday.status.problem);
  friday.close();
  await passWeekend(direct);

  network.heal();
  const monday = openTab();
  const last = await outcomeOf(monday.update([], { ...bump, returning: true }));
  expect(last).toMatchObject({ outcome: "accepted", value: { values: { a: { n: 4 } } } });
  expect((await direct.get(["a"])).rows).toMatchObject([{ title: "three", n: 4 }]);
  expect(monday.status).toEqual({ pending: [], failed: [] });
});

test("a write that the board has forgotten is reported as uncertain, is not applied again, and blocks no other", async () => {
  const { openTab, network, direct } = browser();
  await direct.insert([{ id: "a", n: 0 }]);
  const friday = openTab();
  network.route = (request, deliver) => (isWrite(request) ? deliver().then(() => lost) : deliver());
  const doubted = await queued(friday.update([], bump));
  await queued(friday.insert([{ id: "b" }]));
  await until("a reply was lost", () => friday.status.problem);
  network.cut();
  friday.close();
  await passWeekend(direct);

  const monday = openTab({ network: new Network() });
  await until("both have ended", () => monday.status.failed.length > 0 && monday.status.pending.length === 0);
  expect(monday.status.failed).toMatchObject([
    { key: doubted.key, outcome: "uncertain", error: { _tag: "HistoryReclaimed" }, steps: [bump] },
  ]);
  expect((await direct.find()).rows).toMatchObject([{ id: "a", n: 1 }, { id: "b" }]);
});

test("a rejection rolls back, lets later writes through, and is told to every tab until one dismisses it", async () => {
  const { openTab, network, direct } = browser();
  await direct.insert([{ id: "a" }]);
  const outbox = openTab();
  const view = record(outbox.live());
  await view.first;
  network.cut();
  const steps = [
    { kind: "insert", rows: [{ id: "b" }] },
    { kind: "check", absent: ["a"] },
  ] as const;
  const doomed = await queued(outbox.batch(steps, { meta: "mine" }));
  await queued(outbox.insert([{ id: "c" }]));
  expect(view.last().rows.map(({ id }) => id)).toEqual(["a", "b", "c"]);

  network.heal();
  const rejected = await doomed.settled;
  expect(rejected.outcome).toBe("rejected");
  await view.shows("c landed", (rows) => rows.at(-1)._seq > 0);
  expect(view.last().rows.map(({ id }) => id)).toEqual(["a", "c"]);
  const later = openTab();
  await until("a new tab is told", () => later.status.failed.length > 0);
  expect(later.status.failed).toEqual([{ key: doomed.key, steps, meta: "mine", ...rejected }]);
  await later.dismiss(doomed.key);
  await until("the first tab drops it", () => outbox.status.failed.length === 0);
});

test("a refusal after a lost reply leaves the write pending", async () => {
  const { openTab, network, direct } = browser();
  const headers = { "x-lakefront-outcome": "refused" };
  const text = JSON.stringify({ status: "error", error: { _tag: "Forbidden", message: "no" } });
  network.route = (request, deliver) => {
    if (!isWrite(request)) return deliver();
    if (network.writes.length === 1) return deliver().then(() => lost);
    return { kind: "reply", status: 403, header: (name) => headers[name], text };
  };
  const outbox = openTab();
  const { settled } = await queued(outbox.insert([{ id: "a" }]));
  await until("it was refused again and again", () => network.writes.length > 4);
  expect(outbox.status).toMatchObject({ pending: [{}], failed: [], problem: { _tag: "Forbidden" } });
  network.heal();
  expect(await settled).toMatchObject({ outcome: "accepted" });
  expect((await direct.find()).rows).toHaveLength(1);
});

test("a write that no node will take has its key closed, and is rejected with the cause", async () => {
  const outbox = browser().openTab();
  const nested = JSON.parse(`${"[".repeat(40)}${"]".repeat(40)}`);
  const refused = outcomeOf(outbox.insert([{ id: "a", nested }]));
  expect(await outcomeOf(outbox.insert([{ id: "b" }]))).toMatchObject({ outcome: "accepted" });
  expect(await refused).toMatchObject({
    outcome: "rejected",
    error: { message: expect.stringMatching(/nest/) },
  });
});

test("the writes of a dropped board are rejected", async () => {
  const { openTab, direct } = browser();
  await direct.insert([{ id: "a" }]);
  await direct.drop();
  const outcome = await outcomeOf(openTab().insert([{ id: "b" }]));
  expect(outcome).toMatchObject({ outcome: "rejected", error: { _tag: "BoardDeleted" } });
});

test.each([
  ["lost on its way", false, { outcome: "rejected", error: { _tag: "KeyClosed" } }],
  ["applied", true, { outcome: "accepted" }],
])(
  "cancel takes back an unsent write, and asks the board about one that was %s",
  async (_, arrives, outcome) => {
    const { openTab, network, direct } = browser();
    let lateCopy: () => Promise<unknown>;
    network.route = async (request, deliver) => {
      if (request.path !== "/rpc/mutate.insert") return deliver();
      lateCopy = deliver;
      if (arrives) await deliver();
      return lost;
    };
    const outbox = openTab();
    const sent = await queued(outbox.insert([{ id: "a" }]));
    const unsent = await queued(outbox.insert([{ id: "b" }]));
    await until("the first has left", () => outbox.status.problem);
    await outbox.cancel(unsent.key);
    expect(await unsent.settled).toMatchObject({ outcome: "rejected", error: { _tag: "KeyClosed" } });
    await outbox.cancel(sent.key);
    expect(await sent.settled).toMatchObject(outcome);
    await lateCopy();
    expect((await direct.find()).rows).toHaveLength(Number(arrives));
  },
);

test("an outbox is not shown to another subject, nor sent with their token", async () => {
  const { openTab, network, direct } = browser();
  network.cut();
  const anns = openTab({ token: tokenOf("änn") });
  await queued(anns.insert([{ id: "a" }]));
  anns.close();
  network.heal();

  const bobs = openTab({ token: tokenOf("bob") });
  await outcomeOf(bobs.insert([{ id: "b" }]));
  let signedIn = "bob";
  const stale = openTab({ subject: "änn", token: () => tokenOf(signedIn) });
  await until("it says why it waits", () => stale.status.problem?.message.includes('is for "bob"'));
  expect((await direct.find()).rows).toMatchObject([{ id: "b" }]);

  signedIn = "änn";
  await until("it has been sent", () => stale.status.pending.length === 0);
  expect(network.writes.map(({ headers }) => headers.authorization)).toEqual(
    ["bob", "änn"].map((sub) => `Bearer ${tokenOf(sub)}`),
  );
});

test("a client serves one subject", () => {
  const { storage, id } = browser();
  const board = connect(cluster.connection).board(id);
  board.outbox(storage, { subject: "ann" }).close();
  expect(() => board.outbox(storage, { subject: "bob" })).toThrow('this client is for "ann"');
});

test("while no token can be had, an outbox with a subject takes writes, and its live queries wait", async () => {
  const { openTab } = browser();
  let [isOnline, asked] = [false, 0];
  const token = () => (isOnline ? tokenOf("ann") : Promise.reject(new Error(`offline ${++asked}`)));
  expect(await openTab({ token }).insert([{ id: "x" }])).toMatchObject({
    outcome: "rejected",
    error: { _tag: "Unauthenticated", message: expect.stringContaining("`subject`") },
  });
  const outbox = openTab({ token, subject: "ann" });
  const view = record(outbox.live());
  const { settled } = await queued(outbox.insert([{ id: "a" }]));
  await until("the token function has failed often", () => asked > 30);
  isOnline = true;
  expect(await settled).toMatchObject({ outcome: "accepted" });
  await Promise.race([view.ended, view.shows("a landed", (rows) => rows[0]._seq > 0)]);
});

test("nothing leaves that the storage could not keep: neither a write nor its time of sending", async () => {
  const { openTab, storage, network } = browser();
  let updatesLeft = 0;
  const failing: OutboxStorage = {
    ...storage,
    update: (...call) =>
      updatesLeft-- > 0 ? storage.update(...call) : Promise.reject(new Error("disk full")),
  };
  const outbox = openTab({ storage: failing });
  const view = record(outbox.live());
  await view.first;
  expect(await outbox.insert([{ id: "a" }])).toMatchObject({
    outcome: "rejected",
    error: { message: expect.stringContaining("disk full") },
  });
  await view.shows("it is rolled back", (rows) => rows.length === 0);

  updatesLeft = 1;
  const { settled } = await queued(outbox.insert([{ id: "b" }]));
  await until("it has tried to store the time", () => updatesLeft < -2);
  expect(network.writes).toEqual([]);
  updatesLeft = Number.POSITIVE_INFINITY;
  expect(await settled).toMatchObject({ outcome: "accepted" });
});

test("a write that vanishes from the storage, or whose outbox closes, is uncertain and never rejected", async () => {
  const { id, openTab, storage, network } = browser();
  network.cut();
  const outbox = openTab();
  const cleared = await queued(outbox.insert([{ id: "a" }]));
  await storage.update(`${id}/`, (text) => JSON.stringify({ ...JSON.parse(text), pending: [] }));
  expect(await cleared.settled).toMatchObject({ outcome: "uncertain" });
  const left = await queued(outbox.insert([{ id: "b" }]));
  outbox.close();
  expect(await left.settled).toMatchObject({ outcome: "uncertain" });
  await expect(outbox.insert([{ id: "c" }])).rejects.toThrow("closed");
});

test("what a later release has stored is left alone", async () => {
  const { id, openTab, storage } = browser();
  await storage.update(`${id}/`, () => '{"version":2}');
  expect((await openTab().insert([{ id: "a" }])).error.message).toContain("version 2");
  expect(await storage.read(`${id}/`)).toBe('{"version":2}');
});

test("a full outbox, a bad value and a key of the caller's own are turned away", async () => {
  const { openTab, network } = browser();
  network.cut();
  const outbox = openTab();
  expect(await outbox.insert([{ id: "a", n: Number.NaN }])).toMatchObject({
    error: { _tag: "InvalidInput" },
  });
  await expect(outbox.delete(["a"], { idempotencyKey: "k" })).rejects.toThrow("no option idempotencyKey");
  const long = await outbox.insert([{ id: "a", text: "x".repeat(outboxLimits.charsMax) }]);
  expect(long).toMatchObject({ outcome: "rejected", error: { details: { limit: "charsMax" } } });

  const made = await Promise.all(
    Array.from({ length: outboxLimits.writesMax + 1 }, () => outbox.delete(["a"])),
  );
  expect(made.filter(({ outcome }) => outcome === "rejected")).toEqual([made.at(-1)]);
  expect(made.at(-1)).toMatchObject({ error: { _tag: "Overloaded", details: { limit: "writesMax" } } });
  await until("the last is gone", () => outbox.status.pending.length === outboxLimits.writesMax);
});
