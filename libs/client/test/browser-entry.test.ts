import { join } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";

test("the built browser entry needs nothing of Node", async () => {
  const { metafile } = await build({
    entryPoints: [join(process.env.LAKEFRONT_TEST_DIST as string, "client.js")],
    bundle: true,
    platform: "browser",
    format: "esm",
    write: false,
    metafile: true,
  });
  expect(Object.keys(metafile.inputs).filter((path) => path.includes("undici"))).toEqual([]);
  expect(Object.values(metafile.outputs)[0].exports).toContain("connect");
});
