import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { bundle } from "./bundle.mjs";
import { readJson, root, runOrExit } from "./project.mjs";

const dist = join(root, "dist");

/** The declarations keep their `#` imports, which resolve by the nearest package.json. */
async function declareTypes() {
  runOrExit(join(root, "node_modules/.bin/tsc"), ["-p", "tsconfig.types.json"]);
  const imports = Object.fromEntries(
    Object.entries(readJson(join(root, "package.json")).imports)
      .filter(([, source]) => source.startsWith("./libs/"))
      .map(([name, source]) => [name, source.replace(/\.ts$/, ".d.ts")]),
  );
  await writeFile(join(dist, "types/package.json"), JSON.stringify({ type: "module", imports }, null, 2));
}

await rm(dist, { recursive: true, force: true });
await bundle(dist);
await declareTypes();
