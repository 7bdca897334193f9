import type { Plugin } from "esbuild";
import { loadBundled } from "#harness/load-bundled";
import type * as testing from "../../apps/testing/src/index.ts";
import type { Stage } from "./story.ts";

/** A node in this process, from the source as it now is, with whatever the plugins plant in it. */
export async function inProcess(plugins: Plugin[] = []): Promise<Stage & { close(): Promise<void> }> {
  const { createTestCluster } = await loadBundled<typeof testing>("./apps/testing/src/index.ts", plugins);
  const cluster = await createTestCluster();
  const { url: origin, runtime } = cluster.connection;
  return {
    close: () => cluster.close(),
    token: (claims) => (claims ? cluster.token(claims.sub, claims) : "service"),
    stream: async (request, signal) =>
      (await runtime.transport.stream({ ...request, method: "POST", origin }, signal)).chunks,
    async send(request) {
      const method = request.body === undefined ? "GET" : "POST";
      const reply = await runtime.transport.send({ ...request, method, origin }).delivery;
      if (reply.kind !== "reply") throw new Error(`${request.path}: ${reply.cause}`);
      return reply;
    },
  };
}
