import { cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { root } from "../../scripts/project.mjs";
import { distFolder, scratchFolder } from "./program.ts";

/** A folder like a clone after `npm start`, in which the examples import the build under test. */
export function builtClone(): string {
  const folder = scratchFolder();
  for (const name of ["package.json", "examples"])
    cpSync(join(root, name), join(folder, name), { recursive: true });
  symlinkSync(distFolder(), join(folder, "dist"));
  return folder;
}
