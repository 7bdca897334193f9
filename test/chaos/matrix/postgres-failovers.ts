import { expect } from "vitest";
import { type PostgresServer, postgresUrl, startPostgresChain } from "#harness/postgres";
import { until } from "#harness/until";
import { Rig } from "./rig.ts";
import type { Round } from "./round.ts";
import { expectNoLie } from "./scenario.ts";
import { Witness, witnessRole } from "./witness.ts";

interface Scene {
  round: Round;
  old: PostgresServer;
  /** Its synchronous standby. */
  next: PostgresServer;
  witness: Witness;
}

type Ending = "pg_cancel_backend" | "pg_terminate_backend";

const sqlWaiters = "FROM pg_stat_activity AS waiter WHERE wait_event = 'SyncRep'";
const sqlHasAppended = `EXISTS (SELECT FROM pg_locks
  WHERE pid = waiter.pid AND relation = 'lakefront.entries'::regclass AND mode = 'RowExclusiveLock')`;

/** Until `work` is done, ends each wait for the standby: of one role's commits, or of all. */
async function endingWaits(server: PostgresServer, how: Ending, work: Promise<unknown>, role?: string) {
  let isDone = false;
  const done = work.finally(() => (isDone = true));
  const ending = until("the work is done", async () => {
    await server.sql(`SELECT ${how}(pid) ${sqlWaiters} AND usename = coalesce($1, usename)`, [role]);
    return isDone;
  });
  await Promise.all([done, ending]);
}

/** Leaves writes of both surfaces in doubt, and an append of the witness committed on the primary alone. */
async function withheldCommits({ round, old, next, witness }: Scene) {
  await round.provoke("doubts", () => next.cutOffFrom(old));
  const written = witness.write();
  await until("an append waits for the standby", async () => {
    const own = `${sqlWaiters} AND usename = '${witnessRole}'`;
    // A statement that only reads may have got ahead of it.
    await old.sql(`SELECT pg_cancel_backend(pid) ${own} AND NOT ${sqlHasAppended}`);
    return (await old.sql(`SELECT ${own} AND ${sqlHasAppended}`)).length > 0;
  });
  return { written };
}

async function loseWhatOnlyItShows({ old, next }: Scene) {
  const records = async (server: PostgresServer) =>
    Number((await server.sql("SELECT sum(position) FROM lakefront.logs"))[0].sum);
  const shown = await records(old);
  await old.kill();
  expect(shown, "records that the primary showed").toBeGreaterThan(await records(next));
  await next.promote();
}

async function endWaitsThenKill(scene: Scene, how: Ending) {
  const { round, old, witness } = scene;
  const { written } = await withheldCommits(scene);
  await endingWaits(
    old,
    how,
    round.provoke("setbacks", () => written.then(() => witness.insist())),
  );
  await loseWhatOnlyItShows(scene);
}

/** Each ends with `next` promoted. */
export const failovers = {
  async "a killed primary"({ round, old, next }: Scene) {
    await round.provoke("doubts", async () => old.freeze());
    await old.kill();
    await next.promote();
  },

  async "a frozen primary that is deposed and thawed"({ round, old, next, witness }: Scene) {
    await round.provoke("doubts", async () => old.freeze());
    await next.promote();
    await round.advance();
    await witness.write("routed");
    old.thaw();
    const asked = witness.insist().then(() => witness.write());
    await endingWaits(old, "pg_cancel_backend", asked, witnessRole);
    await round.advance();
  },

  async "a restart with commits that are not replicated"(scene: Scene) {
    const { round, old, witness } = scene;
    const { written } = await withheldCommits(scene);
    await old.kill();
    await round.provoke("setbacks", () => old.start());
    await endingWaits(
      old,
      "pg_cancel_backend",
      written.then(() => witness.insist()),
      witnessRole,
    );
    await until(
      "the nodes have asked it",
      async () => (await old.sql(`SELECT ${sqlWaiters} AND usename = 'lakefront'`)).length,
    );
    await loseWhatOnlyItShows(scene);
  },

  "commits that are cancelled while they wait for the standby": (scene: Scene) =>
    endWaitsThenKill(scene, "pg_cancel_backend"),

  "commits that are terminated while they wait for the standby": (scene: Scene) =>
    endWaitsThenKill(scene, "pg_terminate_backend"),
};

export type FailoverKind = keyof typeof failovers;

/** A rig on three servers. After each failover the old primary becomes the last standby, so there can be any number. */
export class FailoverRig {
  private constructor(
    readonly rig: Rig,
    private chain: PostgresServer[],
  ) {}

  static async start() {
    const chain = await startPostgresChain(3);
    const rig = await Rig.start({ journal: postgresUrl(chain), journalFlags: ["--replicas", "1"], nodes: 2 });
    return new FailoverRig(rig, chain);
  }

  /** Throws at a lie of the rig's nodes, and answers those of the witness, which may be of another build. */
  async failOver(kind: FailoverKind, seed: number, witnessDist?: string) {
    const [old, next, last] = this.chain;
    const witness = await Witness.start(this.rig, old, witnessDist);
    const inject = async (round: Round) => {
      await failovers[kind]({ round, old, next, witness });
      await witness.kill();
      return async () => {
        this.chain = [next, last, await old.follow(last)];
      };
    };
    await expectNoLie(this.rig, { name: kind, causesDoubt: true, inject }, seed);
    return witness.audit();
  }
}
