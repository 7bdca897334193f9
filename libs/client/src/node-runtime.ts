import { randomUUID } from "node:crypto";
import { undiciTransport } from "./http/undici-transport.ts";
import { portableRuntime, type Runtime } from "./runtime.ts";

/** undici's `dispatch` costs a fraction of the CPU of `fetch`, and can prove that a request never left. */
export const nodeRuntime: Runtime = {
  ...portableRuntime,
  transport: undiciTransport(),
  uniqueId: () => randomUUID(),
};
