import { defineConfig } from "vitest/config";
import main from "./vitest.config.ts";

// The same tests on nodes that flush after every append and cache a few tiny blocks, so that nearly each read loads.
export default defineConfig({
  test: {
    ...main.test,
    // The others start no node.
    include: ["test/{boards,cluster,files,storage,transit}/**/*.test.ts", "apps/cli/test/**/*.test.ts"],
    env: { LAKEFRONT_BLOCK_CACHE_BYTES_MAX: "4096", LAKEFRONT_CHECKPOINT_BYTES_MIN: "1" },
  },
});
