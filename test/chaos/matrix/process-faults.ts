import { setTimeout as pause } from "node:timers/promises";
import type { Member } from "#harness/cluster";
import type { Program } from "#harness/program";
import { succeed } from "#harness/succeed";
import { until } from "#harness/until";
import type { Fault, Heal } from "./fault.ts";
import type { Round } from "./round.ts";

interface Victim {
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

export async function freeze({ program }: Victim): Promise<Heal> {
  program.freeze();
  await until("the system says that the process is stopped", async () =>
    (await succeed("ps", ["-o", "stat=", "-p", `${program.pid}`])).trim().startsWith("T"),
  );
  return async () => program.thaw();
}

/** It dies in the state of the instant at which it was stopped, and more writes are on their way to it by then. */
export async function killBusy(victim: Victim, { pace }: Round): Promise<Heal> {
  if (pace.stallMs > 0) {
    victim.program.freeze();
    await pause(pace.stallMs);
  }
  return kill(victim);
}

/** For a kill that is too costly to repeat: it cannot miss. */
export async function killInDoubt(victim: Victim, round: Round): Promise<Heal> {
  await round.provoke("doubts", () => freeze(victim));
  return kill(victim);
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
  gateway: async ({ rig, random }: Round) => random.pick(rig.gateways),
};

export const processFaults: Fault[] = Object.entries(victims).flatMap(([kind, pick]) =>
  Object.entries({ kill: killBusy, freeze }).map(([verb, strike]) => ({
    name: `${verb} a ${kind}`,
    causesDoubt: kind === "node" || kind === "router",
    inject: async (round: Round) => strike(await pick(round), round),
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
