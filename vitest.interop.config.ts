import { defineConfig } from "vitest/config";
import main from "./vitest.config.ts";

export default defineConfig({
  test: {
    ...main.test,
    include: ["test/interop/**/*.test.ts"],
    exclude: [],
    // These tests install packages and tools, which a cold cache makes slow.
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
