import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { Endpoint } from "#harness/endpoint";
import { runLakefront } from "#harness/program";

const zipcodes = join(import.meta.dirname, "../../node_modules/vega-datasets/data/zipcodes.csv");

/** Imports a real file with one command, and checks another's SQL against the file itself. */
export async function runMainJob({ url, token }: Endpoint, lakefront = runLakefront) {
  const board = ["--board", "places", "--url", url, ...(token ? ["--token", token] : [])];
  const imported = await lakefront(["import", zipcodes, "--id", "zip_code", ...board]);
  expect(imported.code, imported.stderr).toBe(0);

  const sql = "SELECT count(*) AS places, min(id) AS lowest FROM {{items}}";
  const queried = await lakefront(["query", sql, "--json", ...board]);
  expect(queried.code, queried.stderr).toBe(0);
  const places = readFileSync(zipcodes, "utf8").trim().split("\n").length - 1;
  expect(JSON.parse(queried.stdout).rows).toEqual([{ places, lowest: "00501" }]);
}
