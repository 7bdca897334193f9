import type { Logger } from "pino";
import type { Calls } from "./clients/calls.ts";
import type { Links } from "./nodes/links.ts";
import type { Warmer } from "./nodes/warmer.ts";
import type { Policy } from "./policy/policy.ts";
import type { RouterSettings } from "./settings.ts";

/** The parts of one running router that every request may use. */
export interface Services {
  settings: RouterSettings;
  policy: Policy;
  links: Links;
  warmer: Warmer;
  calls: Calls;
  log: Logger;
}
