import { defineConfig } from "vitest/config";
import { smallCacheVariables } from "./test/harness/small-cache.ts";
import main from "./vitest.config.ts";

// The same tests, quick and long, on nodes where nearly each read must load.
export default defineConfig({
  test: {
    ...main.test,
    // The others start no node. The simulation picks small caches by itself.
    include: ["test/**/*.test.ts", "apps/cli/test/**/*.test.ts"],
    exclude: ["test/{interop,setup,tools}/**", "test/chaos/{fuzz,history,planted,simulation}/**"],
    env: smallCacheVariables,
  },
});
