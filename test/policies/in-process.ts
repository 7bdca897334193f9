import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";
import { build, type Plugin } from "esbuild";
import type { createTestCluster } from "../../apps/testing/src/index.ts";
import { root } from "../../scripts/project.mjs";
import type { Stage } from "./story.ts";

/** A node in this process, from the source as it now is, with whatever the plugins plant in it. */
export async function inProcess(plugins: Plugin[] = []): Promise<Stage & { close(): Promise<void> }> {
  await mkdir(join(root, ".build"), { recursive: true });
  const folder = await mkdtemp(join(root, ".build", "policies-"));
  const outfile = join(folder, "testing.mjs");
  let create: typeof createTestCluster;
  try {
    await build({
      absWorkingDir: root,
      entryPoints: ["./apps/testing/src/index.ts"],
      outfile,
      bundle: true,
      packages: "external",
      platform: "node",
      format: "esm",
      target: "node20",
      logLevel: "silent",
      plugins,
    });
    create = createRequire(outfile)(outfile).createTestCluster;
  } finally {
    await rm(folder, { recursive: true });
  }
  const cluster = await create();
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
