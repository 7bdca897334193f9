import type { FastifyInstance } from "fastify";
import { header } from "#protocol/headers";
import type { NodeContext } from "./context.ts";
import { stamp } from "./respond.ts";

const refreshMs = 1000;

/** `/health` and `/metrics`. Health answers at once, from the latest background check of the journal. */
export function serveHealth(server: FastifyInstance, node: NodeContext, guarded: boolean): void {
  const { settings, journal, metrics, log } = node;
  let ready = true;
  const refresh = async (): Promise<void> => {
    const problem = await journal.ping().catch((error: Error) => error.message);
    if (node.draining.aborted) return;
    if (ready && problem !== undefined) log.error({ problem }, "the journal is unavailable");
    if (!ready && problem === undefined) log.info("the journal is available again");
    ready = problem === undefined;
    timer.refresh();
  };
  const timer = setTimeout(refresh, refreshMs);
  node.draining.addEventListener("abort", () => clearTimeout(timer));
  metrics.gauge("journal_up", "1 if the latest check of the journal passed.", () => Number(ready));

  server.get("/health", (_request, reply) => {
    const boards = { ok: true, nodeId: settings.id };
    return stamp(node, reply, "settled")
      .header(header.auth, guarded ? "on" : "off")
      .send(settings.surface === "boards" ? boards : { ...boards, ready, profile: "native_v1" });
  });
  server.get("/metrics", async (_request, reply) =>
    reply.type(metrics.registry.contentType).send(await metrics.registry.metrics()),
  );
}
