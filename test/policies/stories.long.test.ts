import { expect, onTestFinished, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { startRedis } from "#harness/redis";
import { type Edit, planted } from "../chaos/planted/plant.ts";
import { inProcess } from "./in-process.ts";
import { type Stage, Story } from "./story.ts";

const seeds = Number(process.env.POLICY_SEEDS ?? 16);
const turns = 120;
const timeoutMs = seeds * 30_000;

async function tell(stage: Stage, from: number, count: number) {
  const seen = new Set<string>();
  for (let seed = from; seed < from + count; seed++) {
    const story = new Story(stage, seed);
    await story.run(turns);
    for (const ending of Object.keys(story.seen)) seen.add(ending);
  }
  return [...seen].sort();
}

test(
  "all that a user receives is what the model says that it may see",
  async () => {
    const stage = await inProcess();
    onTestFinished(stage.close);
    expect(await tell(stage, 1, seeds)).toEqual([
      "CheckFailed",
      "DuplicateId",
      "PolicyDenied",
      "ReferenceViolation",
      "RowNotFound",
      "StaleRow",
      "UniqueViolation",
      "UnknownColumn",
      "a key used again",
      "a later copy",
      "a live change",
      "a part of the rows",
      "accepted",
      "an own key resolved",
      "another's key resolved",
    ]);
  },
  timeoutMs,
);

test("the same holds with signed tokens, by the router's trunks and on each node, with little in memory", async () => {
  const nodeFlags = ["--checkpoint-bytes-min", "16384", "--block-cache-bytes-max", "65536"];
  const cluster = await startCluster({ journal: (await startRedis()).url, nodes: 2, auth: true, nodeFlags });
  const members = [cluster.router, cluster.router, ...cluster.nodes];
  let sent = 0;
  const stage: Stage = {
    token: (claims) => cluster.token(claims && { ...claims, verbs: ["user"] }),
    stream: async ({ path, ...request }, signal) =>
      (await fetch(members[sent++ % members.length].url + path, { ...request, method: "POST", signal })).body,
    async send({ path, ...request }) {
      const method = request.body === undefined ? "GET" : "POST";
      const reply = await fetch(members[sent++ % members.length].url + path, { ...request, method });
      return { status: reply.status, text: await reply.text() };
    },
  };
  expect(await tell(stage, 1001, 2)).toContain("a part of the rows");
});

const board = "libs/authority/src/board";
const leaks: Record<string, Edit> = {
  "a count has hidden rows": {
    file: `${board}/search/search.ts`,
    find: "conjuncts(this.filter).length === 0 && !this.#guard",
    put: "conjuncts(this.filter).length === 0",
  },
  "a user's own $exists sees hidden rows": {
    file: `${board}/search/search.ts`,
    find: "part, outer, this.#seesAll)",
    put: "part, outer, true)",
  },
  "an index is trusted where it serves only a part of the policy": {
    file: `${board}/search/guard.ts`,
    find: "plain.length + 1 === conditions.length",
    put: "true",
  },
  "a stale row's error tells of a hidden one": {
    file: `${board}/row-steps.ts`,
    find: "const actual = this.#sees(id) ?",
    put: "const actual = true ?",
  },
  "a collision names the other row": {
    file: `${board}/policy/user-writes.ts`,
    find: "{ entity, id, columns: columns as Json }",
    put: "details",
  },
  "a row can refer to a hidden one": {
    file: `${board}/policy/user-writes.ts`,
    find: "moved.length === 0",
    put: "true",
  },
  "users share a live query": {
    file: `${board}/live/key.ts`,
    find: "own.sort(), rules,",
    put: "own.sort(),",
  },
  "users share their keys": {
    file: `${board}/user-keys.ts`,
    find: "JSON.stringify(subject)",
    put: '""',
  },
};

test.each(Object.entries(leaks))(
  "the stories catch it if %s",
  async (_, leak) => {
    const stage = await inProcess([planted(leak)]);
    onTestFinished(stage.close);
    await expect(tell(stage, 1, seeds)).rejects.toMatchObject({ code: "ERR_ASSERTION" });
  },
  timeoutMs,
);
