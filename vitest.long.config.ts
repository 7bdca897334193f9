import { defineConfig } from "vitest/config";
import main, { longTests } from "./vitest.config.ts";

export default defineConfig({ test: { ...main.test, include: longTests, exclude: [] } });
