import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { Admission, Credentials, Pacer } from "./clients/admission.ts";
import { RequestPacer } from "./clients/request-pacer.ts";
import { createMetrics, type Metrics } from "./metrics.ts";
import { Upstreams } from "./nodes/upstream.ts";
import { type Clock, Policy } from "./policy/policy.ts";
import type { RouterSettings } from "./settings.ts";
import { StreamChecks } from "./streams/checks.ts";

/** A deployment has a handful of web origins. */
const originsMax = 256;

/** The parts of one running router that every request may use. */
export class Services {
  readonly settings: RouterSettings;
  readonly log: Logger;
  readonly policy: Policy;
  readonly upstreams: Upstreams;
  readonly admission: Admission;
  readonly credentials: Credentials;
  readonly metrics: Metrics;
  readonly pacer = new Pacer();
  readonly requestPacer = new RequestPacer();
  /** Origins that a node has allowed. CORS is the nodes' setting, and the router's own replies follow it. */
  readonly allowedOrigins = new LRUCache<string, true>({ max: originsMax });
  readonly streamChecks = new StreamChecks();
  /** The streams that never finish by themselves, so shutdown must end them. */
  readonly watches = new Set<{ end(): void }>();
  draining = false;

  constructor(settings: RouterSettings & { requireAuth: boolean }, clock: Clock, log: Logger) {
    this.settings = settings;
    this.log = log;
    this.policy = new Policy(settings, clock);
    this.upstreams = new Upstreams(this.policy, settings);
    this.admission = new Admission(settings);
    this.credentials = new Credentials(clock);
    this.metrics = createMetrics(this.policy, this.admission);
  }
}
