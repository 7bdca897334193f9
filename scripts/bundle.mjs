import { join } from "node:path";
import { build } from "esbuild";
import { root } from "./project.mjs";

const entries = {
  lakefront: "apps/cli/src/main.ts",
  "sql-child": "libs/sql/src/child/main.ts",
  "journal-writer": "libs/journal/src/embedded/writer-main.ts",
  "storage-thread": "libs/storage/src/thread-main.ts",
  client: "libs/client/src/index.ts",
  "client-node": "libs/client/src/node.ts",
  react: "libs/react/src/index.ts",
  worker: "libs/worker/src/index.ts",
  testing: "apps/testing/src/index.ts",
};

/** The console runs in a browser, so its packages are bundled with it. */
function bundleConsole(outdir) {
  return build({
    absWorkingDir: join(root, "apps/console/src"),
    entryPoints: ["index.html", "icon.svg", "console.css", { in: "main.ts", out: "console" }],
    loader: { ".html": "copy", ".svg": "copy" },
    outdir,
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    logLevel: "warning",
  });
}

/**
 * Writes the product's JavaScript into one flat folder, which must lie below the project so that it finds
 * node_modules. Chunks keep each command from loading the others' code.
 */
export async function bundle(outdir, plugins = []) {
  await bundleConsole(join(outdir, "console"));
  await build({
    absWorkingDir: root,
    entryPoints: entries,
    outdir,
    bundle: true,
    splitting: true,
    packages: "external",
    platform: "node",
    format: "esm",
    target: "node20",
    logLevel: "warning",
    plugins,
  });
}
