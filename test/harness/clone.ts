import { cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder } from "./program.ts";

/** A folder like a clone after `npm start`, in which the examples import the build under test. */
export function builtClone(): string {
  const root = join(import.meta.dirname, "../..");
  const folder = scratchFolder();
  for (const name of ["package.json", "examples"])
    cpSync(join(root, name), join(folder, name), { recursive: true });
  symlinkSync(process.env.LAKEFRONT_TEST_DIST ?? join(root, "dist"), join(folder, "dist"));
  return folder;
}
