import { beforeAll, expect, test } from "vitest";
import { connect } from "#client/node";
import { type Claims, type Cluster, startCluster } from "#harness/cluster";
import { BoardCosts } from "#node/boards/costs";

let cluster: Cluster;

const boardWith = async (claims: Claims) =>
  connect({ url: cluster.url, token: await cluster.token(claims) }).board("acme");

beforeAll(async () => {
  cluster = await startCluster({ nodes: 1, auth: true });
  const rows = [
    { id: "a", owner: "ann", team: "red" },
    { id: "b", owner: "bob", team: "blue" },
    { id: "c", owner: "cy", team: "green" },
  ];
  for (const board of ["acme", "other"]) await cluster.router.value(board, "mutate.insert", { rows });
  const read = { $or: [{ owner: { $claim: "sub" } }, { team: { $claim: "team" } }] };
  await cluster.router.value("acme", "schema.change", { steps: [{ kind: "policy", read }] });
});

test("an admin who finds as a user gets what that user's own token gets", async () => {
  const own = await (await boardWith({ sub: "ann", verbs: ["user"], team: "blue" })).find();
  const admin = await boardWith({ team: "green" });
  expect(own.rows.map(({ id }) => id)).toEqual(["a", "b"]);
  expect(await admin.find({ asUser: { subject: "ann", claims: { team: "blue" } } })).toEqual(own);
  expect((await admin.find({ asUser: { subject: "ann" } })).rows).toMatchObject([{ id: "a" }]);
});

test.for(["user", "read", "read write", "user admin"])(
  "a token with %s cannot find as a user",
  async (verbs) => {
    const board = await boardWith({ sub: "ann", verbs: verbs.split(" ") });
    await expect(board.find({ asUser: { subject: "bob" } })).rejects.toMatchObject({ _tag: "Forbidden" });
  },
);

test("asUser is refused in a live query, and with claims that no token could hold", async () => {
  const reply = await fetch(`${cluster.url}/live`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${await cluster.token()}`,
      "x-lakefront-board": "acme",
      "content-type": "application/json",
    },
    body: JSON.stringify({ asUser: { subject: "ann" } }),
  });
  expect(await reply.text()).toContain("takes no `asUser`");
  const asUser = { subject: "ann", claims: { team: "x".repeat(20_000) } };
  await expect((await boardWith({})).find({ asUser })).rejects.toMatchObject({ _tag: "InvalidInput" });
});

test("the costliest boards are only those where the token has admin", async () => {
  const listed = async (claims: Claims) =>
    (await (await boardWith(claims)).stats({ costliest: true })).costliest?.map(({ board }) => board).sort();
  expect(await listed({})).toEqual(["acme", "other"]);
  expect(await listed({ boards: ["acme"] })).toEqual(["acme"]);
  expect(await listed({ verbs: ["read"] })).toEqual([]);
  expect(await (await boardWith({})).stats()).not.toHaveProperty("costliest");
});

test("costs are ranked, bounded, and forgotten after two minutes", () => {
  const costs = new BoardCosts();
  for (let n = 1; n <= 10_001; n++) costs.add(`b${n}`, 0, n);
  const costliestAt = (now: number) => {
    const task = costs.costliest(now, () => true);
    for (let step = task.next(); ; step = task.next()) if (step.done) return step.value;
  };
  expect(costliestAt(61_000)).toHaveLength(20);
  expect(costliestAt(61_000)[0]).toEqual({ board: "b10000", requests: 1, ms: 10_000 });
  expect(costliestAt(121_000)).toEqual([]);
});
