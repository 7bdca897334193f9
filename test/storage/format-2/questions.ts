// What a user asks of the stored installations. `expected.jsonl` has the answers of the release that wrote them, so a
// question must stay as it is.
//
// No answer depends on the date. The board `past` retains its history for a thousand years, the nodes remember keys for
// as long, tokens are made anew, and the realm has its maintenance off, so it fires no timer and collects no run.
import { connectRealm } from "#client/node";
import { Cluster, type Member } from "#harness/cluster";
import { header } from "#protocol/headers";
import { defineWorkflow } from "#worker/index";
import { rootAt, rootSeed } from "../sample.ts";

export const millenniumMs = 1000 * 365 * 86_400_000;

/** Stands in the stored markers for the URL of the folder of objects. */
export const objectsPlace = "file:OBJECTS";

export interface Facts {
  sentAt: number;
  /** By name, the writes that are retried: the procedure, the input, and the user who sent it, if one did. */
  writes: Record<string, [procedure: string, input: object, user?: string]>;
  spawn: string;
  pid: number;
  /** Of the board `past`, which only a store with an archive has. */
  past?: { erasedThrough: number; restoredAt: number; moments: (number | string)[] };
}

export async function serve(journal: string, flags: string[] = [], env?: NodeJS.ProcessEnv) {
  const nodeFlags = ["--key-ms-max", `${millenniumMs}`, "--drain-grace-ms", "0", ...flags];
  const cluster = new Cluster({ journal, nodeFlags, env, auth: true });
  const node = await cluster.addNode("n1");
  const exp = Math.floor((Date.now() + millenniumMs) / 1000);
  node.token = await cluster.token({ exp });
  const userToken = (sub: string) => cluster.token({ sub, verbs: ["user"], exp });
  return Object.assign(node, { userToken });
}

export type Served = Awaited<ReturnType<typeof serve>>;

export const realmAt = ({ url }: Member) =>
  connectRealm({ url, realm: "shop", key: rootSeed.toString("hex") });

/** `ran` gets the name of each step that is run, and not replayed. */
export function orderWorkflow(ran: string[] = []) {
  return defineWorkflow({
    name: "order",
    schedules: true,
    async run(ctx, { cents }: { cents: number }) {
      const step = <Value>(name: string, value: Value) =>
        ctx.run(name, () => {
          ran.push(name);
          return value;
        });
      const reserved = await step("reserve", { shelf: "é7" });
      const charged = await step("charge", cents);
      const approval = await ctx.waitFor<{ by: string }>("approval");
      return step("ship", { ...reserved, charged, ...approval });
    },
  });
}

export async function send(node: Served, sentAt: number, [procedure, input, user]: Facts["writes"][string]) {
  const token = user && (await node.userToken(user));
  const headers = { [header.sentAt]: String(sentAt) };
  return (await node.rpc("acme", procedure, input, { token, headers })).body;
}

/** The error's tag, or the value without its watermark, which a restore raises, and without its cost. */
async function ask(node: Served, board: string, procedure: string, input: object, user?: string) {
  const { body } = await node.rpc(board, procedure, input, { token: user && (await node.userToken(user)) });
  if (body.status !== "ok") return body.error._tag;
  const { watermark: _, scanned: _scanned, ...value } = body.value;
  return value;
}

async function observeBoards(node: Served, { sentAt, writes }: Facts) {
  const find = (input: object, user?: string) => ask(node, "acme", "rows.find", input, user);
  const retried = {};
  for (const [name, write] of Object.entries(writes)) retried[name] = await send(node, sentAt, write);
  return {
    schema: await ask(node, "acme", "schema.read", {}),
    kinds: await find({ entity: "kinds" }),
    users: await find({ entity: "users" }),
    issues: await find({ entity: "issues" }),
    byEmail: await find({ entity: "users", where: { email: "bob@example.com" } }),
    byRank: await find({ entity: "issues", where: { rank: { gte: 20 } }, orderBy: [{ rank: "desc" }] }),
    ofBob: await find({ entity: "issues" }, "bob"),
    sql: await node.query("acme", "SELECT owner, sum(rank) AS total FROM {{issues}} GROUP BY 1 ORDER BY 1"),
    retried,
    fork: await ask(node, "fork", "rows.find", { entity: "kinds" }),
    gone: await ask(node, "gone", "rows.get", { ids: ["a"] }),
  };
}

async function observePast(node: Served, { erasedThrough, moments }: Facts["past"]) {
  const states = [];
  for (const at of moments) states.push(await ask(node, "past", "rows.find", { at }));
  return {
    now: await ask(node, "past", "rows.find", {}),
    states,
    erased: await ask(node, "past", "rows.find", { at: erasedThrough - 1 }),
    tea: await ask(node, "past", "rows.history", { id: "tea" }),
    deleted: await ask(node, "past", "rows.history", { id: "jam" }),
  };
}

async function observeRealm(node: Served, { spawn, pid }: Facts) {
  const [root, realm] = [rootAt(node), realmAt(node)];
  const { process, state, input } = await root.read({ process: pid });
  const [finished, waiting] = [realm.workflow("order", "finished"), realm.workflow("order", "waiting")];
  return {
    process: { kind: process.kind, state, input: input.value },
    timers: (await root.read({ inspection: { timers: { pid } } })).timers.items,
    receipt: (await root.post("command", spawn)).body,
    blocks: (await root.blocks({ block_entries: { resource: "files" } })).body.blocks,
    finished: { result: await finished.result(), history: await finished.history() },
    waiting: await waiting.history(),
    schedule: await realm.schedule("order", "monthly").get(),
  };
}

/** All that had reached the objects. It holds after a restore and a recovery too. */
export async function observe(node: Served, facts: Facts) {
  return {
    boards: await observeBoards(node, facts),
    past: facts.past && (await observePast(node, facts.past)),
    realm: await observeRealm(node, facts),
  };
}

/** What was only in the journal. A backup has it, and the objects do not. */
export async function observeTail(node: Served) {
  return {
    notes: await ask(node, "acme", "rows.find", { entity: "notes" }),
    unflushed: await ask(node, "unflushed", "rows.find", {}),
    blocks: (await rootAt(node).blocks({ block_entries: { resource: "late" } })).body.blocks,
  };
}

/** After a restore or a recovery, a reader of these is told to resync. */
export async function observeFeeds(node: Served, { past }: Facts) {
  return {
    acme: await node.changes("acme"),
    past: past && (await ask(node, "past", "changes.read", { after: past.restoredAt, limit: 2 })),
  };
}

/** Its stored run took `audit` as an added step, after `paid` had won. Nothing serves the run that it starts. */
export function raceWorkflow({ audits }: { audits: boolean }) {
  return defineWorkflow({
    name: "race",
    async run(ctx) {
      const late = ctx.waitFor("late");
      if (audits) await ctx.run("audit", () => {});
      const winner = await Promise.race([ctx.waitFor("paid"), late]);
      await ctx.start("refund", null, { id: "r", cancellable: false });
      await ctx.waitFor("shipped");
      return winner;
    },
  });
}
