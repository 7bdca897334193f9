import { copyFileSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder } from "./program.ts";

/** A new folder in which `lakefront/client` and `lakefront/worker` resolve to the build under test. */
export function consumerFolder(): string {
  const folder = scratchFolder();
  const installed = join(folder, "node_modules/lakefront");
  mkdirSync(installed, { recursive: true });
  copyFileSync(join(import.meta.dirname, "../../package.json"), join(installed, "package.json"));
  symlinkSync(process.env.LAKEFRONT_TEST_DIST as string, join(installed, "dist"));
  return folder;
}
