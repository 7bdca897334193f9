import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import { bundle } from "../../scripts/bundle.mjs";
import { root } from "../../scripts/project.mjs";

/** Builds the product once for a test run, in a folder of its own, and names it in LAKEFRONT_TEST_DIST. */
export default async function buildProduct() {
  await mkdir(join(root, ".build"), { recursive: true });
  const dist = await mkdtemp(join(root, ".build", "run-"));
  await bundle(dist);
  process.env.LAKEFRONT_TEST_DIST = dist;
  return () => rm(dist, { recursive: true, force: true });
}
