import { LRUCache } from "lru-cache";
import { FairShare } from "#protocol/fair-share";
import type { Lane } from "../policy/plan.ts";
import type { RouterSettings } from "../settings.ts";
import type { Call } from "./call.ts";

export type Resource = Lane | "stream" | "bytes";

/** How a call ended, for metrics and logs. */
export interface CallEnd {
  kind: string;
  /** `abandoned` means that the client left before there was an answer. */
  outcome: "settled" | "refused" | "uncertain" | "abandoned";
  seconds: number;
}

/** A deployment has a handful of web origins. */
const originsMax = 256;

/** What the calls in flight share. */
export class Calls {
  readonly shares: Record<Resource, FairShare>;
  readonly refusals: Record<Resource, number> = { ordinary: 0, wait: 0, control: 0, stream: 0, bytes: 0 };
  /** Origins that a node has allowed. CORS is the nodes' setting, and the router's own replies follow it. */
  readonly allowedOrigins = new LRUCache<string, true>({ max: originsMax });
  /** Watches never finish by themselves, so shutdown must end them. */
  readonly watches = new Set<Call>();
  readonly streamEvents = { moved: 0, stalled: 0, cut: 0 };
  readonly observers: ((end: CallEnd) => void)[] = [];
  draining = false;

  constructor(settings: RouterSettings) {
    this.shares = {
      ordinary: new FairShare(settings.requestsMax),
      wait: new FairShare(settings.waitsMax),
      control: new FairShare(settings.controlsMax),
      stream: new FairShare(settings.streamsMax),
      bytes: new FairShare(settings.bufferedBytesMax),
    };
  }
}
