import { createRequire } from "node:module";
import type * as DuckDB from "@duckdb/node-api";

/** An `import` would first search the package's 180 CommonJS files for their exports, which a cold query waits for. */
export const duckdb: typeof DuckDB = createRequire(import.meta.url)("@duckdb/node-api");
