import { cpSync, existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { root } from "../../scripts/project.mjs";
import { distFolder, scratchFolder } from "./program.ts";
import { succeed } from "./succeed.ts";

/** A folder like a clone after `npm start`, in which the examples import the build under test. */
export function builtClone(): string {
  const folder = scratchFolder();
  for (const name of ["package.json", "examples"])
    cpSync(join(root, name), join(folder, name), { recursive: true });
  symlinkSync(distFolder(), join(folder, "dist"));
  return folder;
}

/** Copies the project as it stands, with its uncommitted changes and without what git ignores. */
export async function copyWorkingTree(folder: string) {
  const listed = await succeed("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  for (const file of listed.split("\0")) {
    if (file && existsSync(join(root, file))) cpSync(join(root, file), join(folder, file));
  }
}
