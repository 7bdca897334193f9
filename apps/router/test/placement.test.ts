import { expect, test } from "vitest";
import { FairShare } from "#server/fair-share";
import { Fleet } from "../src/policy/fleet.ts";
import { placeBoard, planRequest } from "../src/policy/plan.ts";
import { requests, simulateFleet } from "./simulated-fleet.ts";

function homesAmong(ports) {
  const fleet = new Fleet({ requireAuth: false, lostRacesMax: 3, demotionMs: 1000 });
  fleet.setAddresses(ports.map((port) => `http://127.0.0.1:${port}`));
  return Array.from({ length: 3000 }, (_, board) =>
    Number(fleet.nodesOf({ surface: "boards", log: `board_${board}` })[0].address.slice(-4)),
  );
}

const tokenFor = (boards) => `x.${Buffer.from(JSON.stringify({ boards })).toString("base64url")}.y`;

test("logs spread evenly, in whatever order the nodes are listed", () => {
  const homes = homesAmong([8081, 8082, 8083]);
  expect(homesAmong([8083, 8081, 8082])).toEqual(homes);
  for (const port of [8081, 8082, 8083]) {
    expect(Math.abs(homes.filter((home) => home === port).length - 1000)).toBeLessThan(100);
  }
});

test("a node that leaves moves only its own logs", () => {
  const before = homesAmong([8081, 8082, 8083]);
  const moved = homesAmong([8081, 8082]).flatMap((home, board) =>
    home === before[board] ? [] : [before[board]],
  );
  expect(new Set(moved)).toEqual(new Set([8083]));
});

test.each([
  ["the header", [{ "x-lakefront-board": "a", authorization: `Bearer ${tokenFor(["b"])}` }, "c"], "a"],
  ["the parameter", [{}, "c", tokenFor(["b"])], "c"],
  ["a token that pins one", [{ authorization: `Bearer ${tokenFor(["b"])}` }], "b"],
  ["a token in a parameter", [{}, undefined, tokenFor(["b"])], "b"],
  ["nothing, for a token of many boards", [{ authorization: `Bearer ${tokenFor(["a", "b"])}` }], ""],
  ["nothing, for a broken token", [{ authorization: "Bearer a.bnVsbA.c" }], ""],
  ["nothing, for an invalid name", [{ "x-lakefront-board": "a b" }], ""],
])("the board is named by %s", (_name, given, log) => {
  expect(placeBoard(...given).log).toBe(log);
});

test.each([
  ["/rpc/mutate.insert", "1", "markedWrite"],
  ["/v1/command", "true", "markedWrite"],
  ["/rpc/mutate.insert", "0", "unmarkedWrite"],
  ["/rpc/mutate.insert", "false", "unmarkedWrite"],
  ["/rpc/mutate.insert", "", "unmarkedWrite"],
  ["/v1/command", undefined, "unmarkedWrite"],
  ["/rpc/mutate%2Einsert", undefined, "unmarkedWrite"],
  ["/rpc/query.execute", undefined, "read"],
  ["/v1/query", undefined, "read"],
  ["/v1/blocks", undefined, "read"],
])("%s marked %j is a %s", (path, mark, effect) => {
  expect(planRequest("POST", path, { "x-lakefront-idempotent": mark }).effect).toBe(effect);
});

test.each([
  ["is draining", { draining: true }],
  ["is not ready", { ready: false }],
  ["serves only the other surface", { surfaces: ["native"] }],
  ["has auth off behind a public router", { authOff: true }],
])("a node that %s is passed over", (_name, health) => {
  const fleet = simulateFleet({ requireAuth: true });
  fleet.nodes[0].health = { ...fleet.nodes[0].health, ...health };
  fleet.clock.run(200);
  expect(fleet.ask(requests.unmarked).reply.from).toBe(1);
  expect(fleet.copies()).toEqual([0, 1, 0]);
});

test("a public router sends nothing to a node that it cannot vouch for", () => {
  const fleet = simulateFleet({ requireAuth: true });
  for (const node of fleet.nodes) node.health = undefined;
  fleet.clock.run(200);
  expect(fleet.ask(requests.read).kind).toBe("unavailable");
  expect(fleet.copies()).toEqual([0, 0, 0]);
});

test("flooded logs leave room for another, and the total stays within the bound", () => {
  const share = new FairShare(64);
  const flood = (log) => Array.from({ length: 100 }).filter(() => share.tryTake(log, 1)).length;
  expect(["a", "b", "c"].map(flood)).toEqual([32, 16, 8]);
  for (let log = 0; log < 100; log++) flood(`other${log}`);
  expect(share.used).toBe(64);
  share.giveBack("a", 32);
  expect(flood("a")).toBe(16);
});

test("only active logs are warmed, each once an interval, and all within the rate", () => {
  const warmsOf = (logAt, isRead = false) => {
    const { clock, policy } = simulateFleet({ warmIntervalMs: 1000, warmsPerSecondMax: 50 });
    return Array.from({ length: 10_000 }).filter((_, ms) => {
      clock.run(1);
      return policy.standbysToWarm({ surface: "boards", log: logAt(ms) }, isRead).length > 0;
    }).length;
  };
  expect([warmsOf(() => "written"), warmsOf(() => "read", true)]).toEqual([10, 1]);
  expect(warmsOf((ms) => `once${ms}`)).toBe(0);
  expect(warmsOf((ms) => `log${ms % 101}`)).toBeGreaterThan(450);
  expect(warmsOf((ms) => `log${ms % 101}`)).toBeLessThanOrEqual(500);
});

test("a node that was silent is warmed for a while before it has its logs back", () => {
  const { clock, policy } = simulateFleet({ warmIntervalMs: 100, demotionMs: 1000 });
  const log = { surface: "boards", log: "acme" } as const;
  const [home, second, third] = policy.fleet.nodesOf(log);
  const warmed = () => Array.from({ length: 4 }).flatMap(() => policy.standbysToWarm(log, false));
  const answerProbes = (now: number) => [1, 2, 3].map(() => home.demotion.probed(true, now));
  const silentAt = clock.now();
  home.fellSilent(silentAt);
  home.heard(silentAt + 5000);
  answerProbes(silentAt + 5999);
  expect(policy.next(log, [])).toBe(second);
  expect(warmed()).toEqual([third, home]);
  answerProbes(silentAt + 6000);
  expect(policy.next(log, [])).toBe(home);
});

test("the warm-ups of a demoted node count towards the rate", () => {
  const { clock, policy } = simulateFleet({ warmIntervalMs: 1, warmsPerSecondMax: 50 });
  const log = { surface: "boards", log: "acme" } as const;
  policy.fleet.nodesOf(log)[0].demotion.begin(clock.now());
  const warmed = Array.from({ length: 1000 }).flatMap(() => {
    clock.run(1);
    return policy.standbysToWarm(log, false);
  });
  expect(new Set(warmed).size).toBe(2);
  expect(warmed).toHaveLength(50);
});
