import { join } from "node:path";
import type { Plugin } from "esbuild";
import { loadBundled } from "#harness/load-bundled";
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
  return loadBundled(`${here}/run.ts`, [withStandIns, ...plugins]);
}
