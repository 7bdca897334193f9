import type { Server } from "node:http";
import type { Socket } from "node:net";
import { duplexPair } from "node:stream";
import { Agent } from "undici";

/** Carries real HTTP to `server` through streams in memory, whatever host a request names. */
export function agentFor(server: Server): Agent {
  let connections = 0;
  return new Agent({
    headersTimeout: 0,
    bodyTimeout: 0,
    connect(_options, connected) {
      const [near, far] = duplexPair();
      near.once("close", () => far.destroy());
      far.once("close", () => near.destroy());
      // The node tells its connections apart by their ends.
      server.emit("connection", Object.assign(far, { remotePort: ++connections }));
      queueMicrotask(() => connected(null, near as Socket));
    },
  });
}
