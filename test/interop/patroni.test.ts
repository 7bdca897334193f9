import { expect, onTestFailed } from "vitest";
import { startPatroni } from "#harness/patroni";
import { postgresUrl, sqlAt } from "#harness/postgres";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { recipeOf, schemeAndFlags } from "../chaos/matrix/manual.ts";
import { Rig, rigTools } from "../chaos/matrix/rig.ts";
import { expectNoLie } from "../chaos/matrix/scenario.ts";

const test = await testWith(...rigTools, "postgres", "patroni", "etcd");

/** Leaves the other standby ahead of the one that will be promoted, as chance often does, so that it must be rewound. */
async function holdBackSynchronousStandby(port: number) {
  const [{ pid }] = await sqlAt(port, "SELECT pid FROM pg_stat_replication WHERE sync_state = 'sync'");
  process.kill(pid, "SIGSTOP");
  const isAhead = `SELECT FROM pg_stat_replication AS held, pg_stat_replication AS other
    WHERE held.pid = $1 AND other.replay_lsn > held.sent_lsn`;
  await until("the other standby is ahead", async () => {
    await sqlAt(port, "SELECT pg_logical_emit_message(true, 'test', '')");
    return (await sqlAt(port, isAhead, [pid])).length > 0;
  });
}

test("a failover that Patroni makes by itself, set up as the manual says, loses no write under load", async () => {
  const recipe = recipeOf("Patroni", "postgres.md");
  const documented = recipe
    .filter((line) => !line.startsWith("lakefront"))
    .map((line) => line.split(/: (.*)/));
  const { members, memberThatIs } = await startPatroni(
    Object.fromEntries(documented.map(([name, value]) => [name, JSON.parse(value)])),
  );
  onTestFailed(() => console.error(members.map(({ program }) => program.output).join("\n")));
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
      await holdBackSynchronousStandby(old.port);
      await round.provoke("setbacks", async () => old.kill());
      expect(await memberThatIs("primary")).not.toBe(old);
      return async () => {};
    },
  });
});
