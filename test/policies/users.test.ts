import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { connect, defineSchema } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";
import { runLakefront } from "#harness/program";

let cluster: Cluster;
let admin: ReturnType<typeof connect>;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 1, auth: true });
  admin = connect({ url: cluster.url, token: await cluster.token() });
});

const columns = { team: "text", title: "text" } as const;
const declared = { kind: "declare", columns } as const;
const ownTeam = { team: { $claim: "app.team" } };
const policy = { read: ownTeam, update: ownTeam, writable: ["title"] };
const schema = defineSchema({
  entities: { items: { columns, policy } },
  migrations: { 1: [declared, { kind: "policy", ...policy }] },
});

const tokenCommand = (...flags: string[]) =>
  runLakefront([
    "token",
    "--auth-secret-file",
    cluster.secretFile,
    "--board",
    "*",
    "--verb",
    "user",
    ...flags,
  ]);

test("a policy is migrated, read back, exported and imported, and holds a token that the command made", async () => {
  const board = admin.board("teams", { schema });
  expect((await board.migrate()).outcome).toBe("accepted");
  await board.insert([
    { id: "a", team: "red" },
    { id: "b", team: "blue" },
  ]);
  const folder = join(cluster.folder, "export");
  const reach = ["--all", "--url", cluster.url, "--token", await cluster.token()];
  expect(await runLakefront(["export", folder, "--board", "teams", ...reach])).toMatchObject({ code: 0 });
  expect(await runLakefront(["import", folder, "--board", "copy", ...reach])).toMatchObject({ code: 0 });
  expect((await cluster.router.value("copy", "schema.read", {})).entities[0].policy).toEqual(policy);

  const { stdout } = await tokenCommand("--subject", "ann", "--claims", '{"app":{"team":"red"}}');
  const ann = connect({ url: cluster.url, token: stdout.trim() }).board("copy", { schema });
  expect((await ann.find({})).rows).toMatchObject([{ id: "a" }]);
  expect(await ann.update([{ id: "a", title: "Mine" }])).toMatchObject({ outcome: "accepted" });
  expect(await ann.update([{ id: "a", team: "blue" }])).toMatchObject({ error: { _tag: "PolicyDenied" } });
  expect((await cluster.router.changes("copy")).at(-1).actor).toBe("ann");
});

test.each([
  [[], "--verb user needs --subject"],
  [["--subject", "ann", "--claims", "[1]"], "--claims must be a JSON object"],
  [["--subject", "ann", "--claims", '{"verbs":["admin"]}'], '--claims cannot set "verbs"'],
])("lakefront token --verb user %j says: %s", async (flags, complaint) => {
  expect(await tokenCommand(...flags)).toMatchObject({ code: 1, stderr: expect.stringContaining(complaint) });
});

test("a token with read and user reads all, and writes as a user", async () => {
  await admin.board("both", { schema }).migrate();
  await admin.board("both").insert([{ id: "a", team: "blue" }]);
  const both = connect({ url: cluster.url, token: await cluster.token({ verbs: ["read", "user"] }) }).board(
    "both",
  );
  expect((await both.find({})).rows).toHaveLength(1);
  expect(await both.update([{ id: "a", title: "x" }])).toMatchObject({ error: { _tag: "RowNotFound" } });
});

test("to a user of an older schema, an entity with no policy answers as one that was never there", async () => {
  const board = admin.board("older", { schema });
  await board.migrate();
  await board.changeSchema([{ ...declared, entity: "salaries" }], { migration: { from: 1, to: 2 } });
  const token = await cluster.token({ sub: "ann", verbs: ["user"] });
  const ann = connect({ url: cluster.url, token }).board("older", { schema });
  const answersFor = async (name: string) => {
    const entity = ann.entity(name);
    const reads = [
      entity.get(["a"]),
      entity.find({}),
      entity.live({}).next(),
      ann.find({ where: { $exists: { entity: name, where: {} } } }),
    ].map((read) => read.catch(({ _tag, message }) => ({ _tag, message })));
    return JSON.stringify(await Promise.all([...reads, entity.delete(["a"])])).replaceAll(name, "?");
  };
  expect(await answersFor("salaries")).toBe(await answersFor("nothing"));
  expect((await ann.find({})).rows).toEqual([]);
});

test("a user's transaction runs again if a membership has swapped the rows that it read", async () => {
  const board = admin.board("swap");
  const read = { $exists: { entity: "members", where: { team: { $row: "team" }, id: { $claim: "sub" } } } };
  await board.changeSchema([
    declared,
    { ...declared, entity: "members" },
    { kind: "policy", read, insert: {} },
  ]);
  await board.insert(["red", "blue"].map((team) => ({ id: team, team })));
  await board.entity("members").insert([{ id: "ann", team: "red" }]);
  const token = await cluster.token({ sub: "ann", verbs: ["user"] });
  const seen: string[] = [];
  const outcome = await connect({ url: cluster.url, token })
    .board("swap")
    .transaction(async (tx) => {
      seen.push((await tx.find({})).rows[0].id);
      await board.entity("members").update([{ id: "ann", team: "blue" }]);
      tx.insert([{ id: "note", title: seen.at(-1) }]);
      expect((await tx.get(["note"])).rows).toHaveLength(1);
    });
  expect([outcome.outcome, seen]).toEqual(["accepted", ["red", "blue"]]);
});

test("defineSchema proposes the step for a policy, follows renames, and refuses one that names nothing", () => {
  const entities = { items: { columns, policy } };
  expect(() => defineSchema({ entities, migrations: { 1: [declared] } })).toThrow(
    JSON.stringify({ kind: "policy", entity: "items", ...policy }),
  );
  const { migrations } = schema;
  expect(() => defineSchema({ entities: { items: { columns } }, migrations })).toThrow(
    '{"kind":"policy","entity":"items"}',
  );
  const group = { group: ownTeam.team };
  const renamed = {
    columns: { group: "text", title: "text" },
    policy: { ...policy, read: group, update: group },
  } as const;
  const rename = { kind: "renameColumn", column: "team", to: "group" } as const;
  expect(
    defineSchema({ entities: { items: renamed }, migrations: { ...migrations, 2: [rename] } }).version,
  ).toBe(2);
  expect(() =>
    defineSchema({ entities: { items: { columns, policy: { read: group } } }, migrations }),
  ).toThrow('the policy of "items" names column "group" of "items", which does not exist');
  expect(() =>
    defineSchema({ entities: { items: { columns, policy: { raed: {} } as object } }, migrations }),
  ).toThrow("raed");
});

test("a write that a user may never make fails none that is joined with it", async () => {
  const board = admin.board("joined", { schema });
  await board.migrate();
  await board.insert([{ id: "a", team: "red" }]);
  const token = await cluster.token({ sub: "ann", verbs: ["user"], app: { team: "red" } });
  const own = connect({ url: cluster.url, token }).board("joined");
  await own.get(["a"]);
  const rename = () => own.update([{ id: "a", title: "new" }]);
  const forbidden = () => own.batch([{ kind: "check", where: {}, unchangedSince: 1 }]);
  const results = await Promise.all([rename(), rename(), forbidden(), rename()]);
  expect(results.map(({ outcome, error }) => error?._tag ?? outcome)).toEqual([
    "accepted",
    "accepted",
    "Forbidden",
    "accepted",
  ]);
});
