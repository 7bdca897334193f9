// A cluster and a browser for one file of the console's tests.
import type { Browser, Page } from "playwright-core";
import { afterAll, beforeAll } from "vitest";
import { type Claims, type Cluster, startCluster } from "#harness/cluster";
import { testWith } from "#harness/tools";
import { launchChromium } from "./chromium.ts";
import { type Opened, openConsole } from "./console-page.ts";

export let cluster: Cluster;
export let browser: Browser;

export async function testOnStage() {
  const test = await testWith("chromium");
  beforeAll(async () => {
    [cluster, browser] = await Promise.all([
      startCluster({ nodes: 2, auth: true, objects: "folder" }),
      launchChromium(),
    ]);
  });
  afterAll(() => browser?.close());
  return test;
}

export const insert = (board: string, rows: object[], more = {}) =>
  cluster.router.value(board, "mutate.insert", { rows, ...more });

export async function open(
  fragment: string,
  claims: Claims = {},
  prepare?: (page: Page) => Promise<unknown>,
): Promise<Opened> {
  return openConsole(
    browser,
    `${cluster.url}/console#${fragment}&token=${await cluster.token(claims)}`,
    prepare,
  );
}
