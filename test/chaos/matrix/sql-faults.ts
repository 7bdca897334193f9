import { setTimeout as pause } from "node:timers/promises";
import type { Member } from "#harness/cluster";
import { succeed } from "#harness/succeed";
import { until } from "#harness/until";
import type { Fault } from "./fault.ts";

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
    const child = await until("a SQL child of the node has been stopped", async () => {
      await traffic.scanOn(node);
      const [pid] = await sqlChildrenOf(node);
      return pid !== undefined && process.kill(pid, "SIGSTOP") && pid;
    });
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
