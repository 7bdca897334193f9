import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { root } from "../../scripts/project.mjs";
import { scratchFolder } from "./program.ts";
import { succeed } from "./succeed.ts";

/** The commit of the release that wrote stored format 1. */
const firstRelease = "21b5cbbbe630ac26b8c8ce942113b560ee5f89c8";

/** Builds the first release from this clone's history, on today's packages, and answers its `dist` folder. */
export async function buildFirstRelease(): Promise<string> {
  const folder = scratchFolder();
  const archive = join(scratchFolder(), "release.tar");
  await succeed("git", ["archive", "--output", archive, firstRelease], { cwd: root }).catch((cause) => {
    throw new Error("the first release is not in this clone's history: run `git fetch --unshallow`", {
      cause,
    });
  });
  await succeed("tar", ["-xf", archive, "-C", folder]);
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));
  const build = 'await (await import("./scripts/bundle.mjs")).bundle(process.argv[1])';
  const dist = join(folder, "dist");
  await succeed(process.execPath, ["--input-type=module", "-e", build, dist], { cwd: folder });
  return dist;
}
