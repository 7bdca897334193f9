// What needs a browser is in test/interop/offline.test.ts.
import { join } from "node:path";
import { transform } from "esbuild";
import * as React from "react";
import { renderToString } from "react-dom/server";
import { expect, test } from "vitest";
import { connect, memoryStorage } from "#client/node";
import { examplesOf } from "../../../test/manual/pages.ts";

const hooks = await import(join(process.env.LAKEFRONT_TEST_DIST as string, "react.js"));

test("the example of docs/react.md renders on a server as loading, and sends nothing", async () => {
  const [example] = examplesOf("docs/react.md", "tsx", "http://127.0.0.1:1");
  const { code } = await transform(example.replace(/^import .*$/gm, ""), { loader: "tsx" });
  const requests: unknown[] = [];
  const transport = {
    send: (request) => requests.push(request),
    stream: (request) => requests.push(request),
  };
  let html: string;
  const scope = {
    ...hooks,
    React,
    connect: (options) => connect({ ...options, runtime: { transport } }),
    indexedDbStorage: memoryStorage,
    token: undefined,
    subject: "ann",
    root: { render: (element) => (html = renderToString(element)) },
  };
  new Function(...Object.keys(scope), code)(...Object.values(scope));
  await new Promise(setImmediate);
  expect(html).toBe("<p>Loading…</p>");
  expect(requests).toEqual([]);
});

test("a hook with no provider says what is missing", () => {
  const Orphan = () => hooks.useLive("issues").status;
  expect(() => renderToString(React.createElement(Orphan))).toThrow("<LakefrontProvider>");
});
