import { test } from "vitest";
import { shortfallOf } from "../../infra/tools/provide.mjs";

/**
 * Installs the programs if need be, and answers true if one cannot be had: `describe.skipIf(await lacks(…))`.
 * The remedy is printed. Under CI=true the file fails instead.
 */
export async function lacks(...programs: string[]): Promise<boolean> {
  const shortfall = await shortfallOf(programs);
  if (shortfall) process.stderr.write(`Skipping tests: ${shortfall}\n`);
  return shortfall !== undefined;
}

/** The `test` of a file whose tests all need these programs. If they are skipped, so are its hooks. */
export async function testWith(...programs: string[]) {
  return test.skipIf(await lacks(...programs));
}
