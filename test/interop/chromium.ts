import { type Browser, chromium } from "playwright-core";
import { provide } from "../../infra/tools/provide.mjs";

/** A headless Chromium that calls nobody by itself, and can resolve no name. */
export async function launchChromium(): Promise<Browser> {
  return chromium.launch({
    executablePath: await provide("chromium"),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
}
