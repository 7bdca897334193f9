import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { expect, test } from "vitest";

const dist = process.env.LAKEFRONT_TEST_DIST as string;
const asAPageWould = {
  bundle: true,
  platform: "browser",
  format: "esm",
  write: false,
  metafile: true,
} as const;

test("the built browser entry needs nothing of Node", async () => {
  const { metafile } = await build({ ...asAPageWould, entryPoints: [join(dist, "client.js")] });
  expect(Object.keys(metafile.inputs).filter((path) => /node_modules\/(undici|ws)\//.test(path))).toEqual([]);
  expect(Object.values(metafile.outputs)[0].exports).toContain("connect");
});

test("a page that uses boards alone loads at most 30 KB gzipped, before the parts that come at first use", async () => {
  const contents = 'export { connect, defineSchema, ReadError } from "./client.js";';
  const { metafile, outputFiles } = await build({
    ...asAPageWould,
    stdin: { contents, resolveDir: dist },
    absWorkingDir: dist,
    outdir: "page",
    minify: true,
    splitting: true,
  });
  const loaded = new Set(["page/stdin.js"]);
  for (const file of loaded) {
    for (const { path, kind } of metafile.outputs[file].imports)
      if (kind === "import-statement") loaded.add(path);
  }
  const sizes = [...loaded].map(
    (file) =>
      gzipSync(outputFiles.find(({ path }) => path === join(dist, file))?.contents as Uint8Array).length,
  );
  expect(sizes.reduce((sum, size) => sum + size)).toBeLessThanOrEqual(30_000);
});
