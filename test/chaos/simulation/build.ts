import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";
import { build, type Plugin } from "esbuild";
import { root } from "../../../scripts/project.mjs";

const here = "./test/chaos/simulation";

/** All that is not the product's own code in a simulated process, besides its HTTP server and its journal link. */
const standIns: Record<string, string> = {
  undici: "cluster/undici.ts",
  "node:timers/promises": "world/timers.ts",
  "#sql/engine": "cluster/sql-engine.ts",
};

const withStandIns: Plugin = {
  name: "stand-ins",
  setup({ onResolve }) {
    const filter = new RegExp(`^(${Object.keys(standIns).join("|")})$`);
    onResolve({ filter }, ({ path }) => ({ path: join(root, here, standIns[path]) }));
  },
};

/** Bundles the simulation with the product's source as it now is, and loads it into this process. */
export async function loadSimulation(plugins: Plugin[] = []): Promise<typeof import("./run.ts")> {
  await mkdir(join(root, ".build"), { recursive: true });
  const folder = await mkdtemp(join(root, ".build", "simulation-"));
  const outfile = join(folder, "run.mjs");
  try {
    await build({
      absWorkingDir: root,
      entryPoints: [`${here}/run.ts`],
      outfile,
      bundle: true,
      packages: "external",
      platform: "node",
      format: "esm",
      target: "node20",
      logLevel: "silent",
      plugins: [withStandIns, ...plugins],
    });
    // `import` would hand the bundle to the test runner, to be transformed once more.
    return createRequire(outfile)(outfile);
  } finally {
    await rm(folder, { recursive: true });
  }
}
