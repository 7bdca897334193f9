import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { build } from "esbuild";
import { root } from "./project.mjs";

const entries = {
  lakefront: "apps/cli/src/main.ts",
  "sql-child": "libs/sql/src/child/main.ts",
  "journal-writer": "libs/journal/src/embedded/writer-main.ts",
  "storage-thread": "libs/storage/src/thread-main.ts",
  "client-node": "libs/client/src/node.ts",
  react: "libs/react/src/index.ts",
  worker: "libs/worker/src/index.ts",
  testing: "apps/testing/src/index.ts",
};

/** Gives the schemas of boards a small stand-in for zod. Those of realms keep zod, so none may hold one of a board's. */
export const smallZod = {
  name: "small-zod",
  setup({ onResolve }) {
    onResolve({ filter: /^zod$/ }, ({ importer }) =>
      /libs.(protocol|client).src.board\b/.test(importer)
        ? { path: join(root, "libs/client/src/small-zod.ts") }
        : undefined,
    );
  },
};

/**
 * `lakefront/client` for browsers. The further entries only put the code of boards, the outbox and realms in chunks of
 * their own, which a page's bundler can then leave out, since package.json declares no side effects.
 */
async function bundleBrowserClient(outdir) {
  const { outputFiles } = await build({
    absWorkingDir: root,
    entryPoints: {
      client: "libs/client/src/index.ts",
      "browser/boards": "libs/client/src/board/client.ts",
      "browser/outbox": "libs/client/src/board/outbox/indexed-db.ts",
      "browser/realms": "libs/client/src/transit/realm.ts",
    },
    chunkNames: "browser/[name]-[hash]",
    outdir,
    bundle: true,
    splitting: true,
    packages: "external",
    format: "esm",
    target: "es2022",
    logLevel: "warning",
    plugins: [smallZod],
    write: false,
  });
  await mkdir(join(outdir, "browser"), { recursive: true });
  // A bare import of a chunk does nothing, but it would have a page load that chunk at once.
  for (const { path, text } of outputFiles) await writeFile(path, text.replace(/^import "\.[^"]+";\n/gm, ""));
}

/** The console runs in a browser, so its packages are bundled with it. */
function bundleConsole(outdir) {
  return build({
    absWorkingDir: join(root, "apps/console/src"),
    entryPoints: ["index.html", "icon.svg", "console.css", { in: "main.tsx", out: "console" }],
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
  await bundleBrowserClient(outdir);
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
