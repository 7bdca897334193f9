import type { Cluster } from "./cluster.ts";
import { until } from "./until.ts";

/** Waits until the router ranks every node by placement alone. */
export function allNodesHealthy(cluster: Cluster) {
  return until("the router finds every node healthy", async () => {
    const { nodes } = JSON.parse(await (await fetch(`${cluster.url}/status`)).text());
    return nodes.every(({ standing }) => standing === "healthy");
  });
}

/** The node that the router sends a board's requests to. */
export function servingNode(cluster: Cluster, board: string) {
  return until(`a node serves ${board} unhedged`, async () => {
    const { servedBy, headers } = await cluster.router.rpc(board, "rows.get", { ids: [] });
    return headers.get("x-lakefront-hedged") === "false" && cluster.node(servedBy);
  });
}
