// `lakefront/client` as Node resolves it: the same names, with Node's runtime as the default.
import { Client, type ClientOptions } from "./board/client.ts";
import { nodeRuntime } from "./node-runtime.ts";

export { undiciTransport } from "./http/undici-transport.ts";
export * from "./index.ts";

/** Makes a client. Nothing is sent until its first call. */
export function connect(options: ClientOptions): Client {
  return new Client({ ...options, runtime: { ...nodeRuntime, ...options.runtime } });
}
