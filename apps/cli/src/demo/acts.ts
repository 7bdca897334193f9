import { routerStatus } from "#protocol/router-status";
import type { LocalCluster } from "../dev/local-cluster.ts";
import type { Load, Observed } from "./load.ts";

const widths = [26, 7, 9, 9, 9, 8, 13];

function row(...cells: (string | number)[]): string {
  const padded = cells.map((cell, at) =>
    at === 0 ? String(cell).padEnd(widths[0] ?? 0) : String(cell).padStart(widths[at] ?? 0),
  );
  return `${padded.slice(0, -1).join("")}  ${padded.at(-1)}`;
}

function summary(title: string, { latenciesMs, servedBy, hedged }: Observed, failovers: number): string {
  const sorted = latenciesMs.toSorted((a, b) => a - b);
  const quantiles = [0.5, 0.99, 1].map((fraction) =>
    (sorted[Math.ceil(fraction * sorted.length) - 1] ?? 0).toFixed(1),
  );
  const servers = [...servedBy].map(([node, count]) => `${node} ×${count}`).join(", ");
  return row(title, sorted.length, ...quantiles, hedged, failovers, servers);
}

async function failoversAt(url: string): Promise<number> {
  return routerStatus.parse(await (await fetch(`${url}/status`)).json()).copies.failover;
}

/** Each fault strikes the node that is serving the writes at that moment. */
export async function playActs(
  cluster: LocalCluster,
  load: Load,
  actMs: number,
  print: (line: string) => void,
): Promise<void> {
  let struck = { name: "", pid: 0 };
  const strike = (signal: NodeJS.Signals) => (): void => {
    const node = cluster.nodes.find(({ spec }) => spec.name === load.server);
    if (node?.pid === undefined) throw new Error("no node has served a write");
    struck = { name: node.spec.name, pid: node.pid };
    process.kill(node.pid, signal);
  };
  const acts: [title: () => string, fault?: () => void][] = [
    [() => "Steady"],
    [() => `Freeze ${struck.name} (SIGSTOP)`, strike("SIGSTOP")],
    [() => `Thaw ${struck.name}, with old copies`, () => process.kill(struck.pid, "SIGCONT")],
    [() => `Kill ${struck.name} (SIGKILL)`, strike("SIGKILL")],
    [() => "Steady again"],
  ];

  print(row("", "writes", "p50 ms", "p99 ms", "max ms", "hedged", "failed over", "served by"));
  for (const [title, fault] of acts) {
    const before = await failoversAt(cluster.url);
    const observed = await load.run(actMs, fault);
    print(summary(title(), observed, (await failoversAt(cluster.url)) - before));
  }
}
