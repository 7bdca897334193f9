import { beforeAll, expect, test } from "vitest";
import { connect } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 2, auth: true });
});

const boardOn = async (node: number, name: string, claims = {}) =>
  connect({ url: cluster.nodes[node].url, token: await cluster.token(claims) }).board(name);
const idsOf = async (board, input = {}) => (await board.find(input)).rows.map(({ id }) => id);

test("a repeated search shows a write that another node took, and never another board's rows", async () => {
  const [reader, writer, other] = [await boardOn(0, "a"), await boardOn(1, "a"), await boardOn(0, "b")];
  await other.insert([{ id: "theirs" }]);
  const written = [];
  for (const id of ["1", "2", "3"]) {
    await writer.insert([{ id }]);
    written.push(id);
    expect([await idsOf(reader), await idsOf(reader), await idsOf(other)]).toEqual([
      written,
      written,
      ["theirs"],
    ]);
  }
});

test("equal searches give each caller what its own token allows and names", async () => {
  const mine = { owner: { $claim: "sub" } };
  const admin = await boardOn(0, "owned");
  await admin.insert([
    { id: "1", owner: "ann" },
    { id: "2", owner: "bob" },
  ]);
  await admin.changeSchema([{ kind: "policy", entity: "items", read: mine }]);
  expect(await idsOf(admin)).toEqual(["1", "2"]);
  for (const [sub, id] of [
    ["ann", "1"],
    ["bob", "2"],
  ]) {
    expect(await idsOf(await boardOn(0, "owned", { sub, verbs: ["user"] }))).toEqual([id]);
    expect(await idsOf(await boardOn(0, "owned", { sub }), { where: mine })).toEqual([id]);
    expect(await idsOf(admin, { asUser: { subject: sub } })).toEqual([id]);
  }
});
