import { expect } from "vitest";
import { startPatroni } from "#harness/patroni";
import { postgresUrl, sqlAt } from "#harness/postgres";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { recipeOf, schemeAndFlags } from "../chaos/matrix/manual.ts";
import { Rig, rigTools } from "../chaos/matrix/rig.ts";
import { expectNoLie } from "../chaos/matrix/scenario.ts";

const test = await testWith(...rigTools, "postgres", "patroni", "etcd");

test("a failover that Patroni makes by itself, set up as the manual says, loses no write under load", async () => {
  const recipe = recipeOf("Patroni", "postgres.md");
  const documented = recipe.filter((line) => !line.startsWith("lakefront")).map((line) => line.split(": "));
  const { members, memberThatIs } = await startPatroni(
    Object.fromEntries(documented.map(([name, value]) => [name, JSON.parse(value)])),
  );
  const rig = await Rig.start({
    journal: postgresUrl(members),
    journalFlags: schemeAndFlags(recipe).flags,
    nodes: 2,
  });
  const old = await memberThatIs("primary");
  const standbys = "SELECT FROM pg_stat_replication WHERE state = 'streaming'";
  await until("both standbys follow", async () => (await sqlAt(old.port, standbys)).length === 2);

  await expectNoLie(rig, {
    name: "kill the primary and its Patroni",
    causesDoubt: false,
    async inject(round) {
      await round.provoke("setbacks", async () => old.kill());
      expect(await memberThatIs("primary")).not.toBe(old);
      return async () => {};
    },
  });
});
