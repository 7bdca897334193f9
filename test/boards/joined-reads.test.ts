import { beforeAll, expect, test } from "vitest";
import { connect } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";

let cluster: Cluster;
const boardFor = async (claims = {}, join = true) =>
  connect({ url: cluster.url, token: await cluster.token(claims), join }).board("joined");

const odd = ["\ud800", "\ufffd", "é", "e\u0301", "__proto__", "a\0b", "1"];
const large = Array.from({ length: 6 }, (_, n) => `large${n}`);
beforeAll(async () => {
  cluster = await startCluster({ nodes: 2, auth: true, objects: "folder" });
  const admin = await boardFor();
  await admin.insert([
    { id: "a", owner: "ann" },
    { id: "b", owner: "bob" },
  ]);
  for (const id of odd) await admin.insert([{ id, owner: "ann" }]);
  for (const id of large) await admin.insert([{ id, owner: "ann", text: "x".repeat(200_000) }]);
  await admin.entity("closed").insert([{ id: "a" }]);
  await admin.changeSchema([{ kind: "policy", entity: "items", read: { owner: { $claim: "sub" } } }]);
});

const good = [
  ["a"],
  ["b", "a", "b"],
  [],
  ["absent"],
  ["A"],
  ["\ud801"],
  ...[...odd, ...large].map((id) => [id]),
];
const bad = [[""], [1], [null], ["x".repeat(5000)], "a", undefined];

test.each([
  ["an admin", {}],
  ["a user", { sub: "ann", verbs: ["user"] }],
])("%s gets from reads that share a request what each would get alone", async (_who, claims) => {
  const [joined, apart] = [await boardFor(claims), await boardFor(claims, false)];
  for (const entity of ["items", "closed", "absent"])
    for (const at of [undefined, 1, 9999])
      for (const asked of [good, [...bad, ["a"]]]) {
        const read = (board) =>
          Promise.all(
            asked.map((ids) =>
              board
                .entity(entity)
                .get(ids, { at })
                .catch(({ _tag, message }) => ({ _tag, message })),
            ),
          );
        expect(await read(joined)).toEqual(await read(apart));
      }
});
