import { setTimeout as pause } from "node:timers/promises";
import type { Member } from "#harness/cluster";
import type { Program } from "#harness/program";
import { succeed } from "#harness/succeed";
import { until } from "#harness/until";
import type { Fault, Heal } from "./fault.ts";
import type { Round } from "./round.ts";

export interface Victim {
  program: Program;
  start(): Promise<unknown>;
}

export async function kill(victim: Victim): Promise<Heal> {
  const { program } = victim;
  if (!program.alive) throw new Error(`it had ended by itself:\n${program.output.slice(-4000)}`);
  await program.kill();
  if (program.child.signalCode !== "SIGKILL")
    throw new Error(`it was not killed:\n${program.output.slice(-4000)}`);
  return () => victim.start();
}

async function stateOf(pid: number) {
  return (await succeed("ps", ["-o", "stat=", "-p", `${pid}`])).trim();
}

async function stop(pid: number) {
  process.kill(pid, "SIGSTOP");
  await until("the system says that the process is stopped", async () =>
    (await stateOf(pid)).startsWith("T"),
  );
}

export async function freeze({ program }: Victim): Promise<Heal> {
  await stop(program.pid);
  return async () => program.thaw();
}

/** The node that the router favours for the first board, or any if it cannot say. */
async function pickNode({ rig, random }: Round): Promise<Member> {
  const { router, nodes } = rig.cluster;
  const signal = AbortSignal.timeout(100);
  const reply = await router.rpc(rig.boards[0], "rows.get", { ids: [] }, { signal }).catch(() => undefined);
  return nodes.find(({ id }) => id === reply?.servedBy) ?? random.pick(nodes);
}

const victims = {
  node: pickNode,
  router: async ({ rig }: Round) => rig.cluster.router,
  worker: async ({ rig, random }: Round) => random.pick(rig.workers),
};

export const processFaults: Fault[] = Object.entries(victims).flatMap(([kind, pick]) =>
  [kill, freeze].map((strike) => ({
    name: `${strike.name} a ${kind}`,
    causesDoubt: kind !== "worker",
    inject: async (round: Round) => strike(await pick(round)),
  })),
);

export const drainFault: Fault = {
  name: "drain a node",
  causesDoubt: false,
  async inject(round) {
    const node = await pickNode(round);
    const code = await node.stop();
    if (code !== 0) throw new Error(`it ended with ${code}:\n${node.program.output.slice(-4000)}`);
    return () => node.start();
  },
};

async function sqlChildrenOf({ program }: Member) {
  const lines = (await succeed("ps", ["-A", "-ww", "-o", "pid=,ppid=,args="])).split("\n");
  return lines
    .map((line) => line.trim().split(/\s+/))
    .filter(([, parent, ...args]) => Number(parent) === program.pid && `${args}`.includes("sql-child"))
    .map(([pid]) => Number(pid));
}

/** The query in hand must still be answered, by another child, and it joins the history. */
export const sqlFaults: Fault[] = (["kill", "freeze"] as const).map((strike) => ({
  name: `${strike} a SQL child`,
  causesDoubt: false,
  async inject(round) {
    const node = round.random.pick(round.rig.cluster.nodes);
    const [traffic] = round.boards;
    const child = await until("the node has a SQL child", async () => {
      await traffic.scanOn(node);
      return (await sqlChildrenOf(node))[0];
    });
    await stop(child);
    const scan = traffic.scanOn(node);
    if (strike === "kill") {
      // Stopped first, so that it dies with the query in hand.
      await Promise.race([scan, pause(50)]);
      process.kill(child, "SIGKILL");
    }
    return async () => {
      await scan;
      await until("the child is gone", async () => {
        await traffic.scanOn(node);
        return !(await sqlChildrenOf(node)).includes(child);
      });
    };
  },
}));
