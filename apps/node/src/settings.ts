import { replicaSettings } from "#authority/replica/environment";
import { type SettingsOf, setting } from "#protocol/settings";
import { sqlSettings } from "#sql/settings";
import { authSettings } from "./auth/settings.ts";
import { boardSettings } from "./boards/settings.ts";

export const nodeSettings = {
  id: setting.requiredText("This node's name in replies, logs and metrics."),
  host: setting.text("127.0.0.1", "The address to listen on."),
  port: setting.whole(8081, "The port to listen on.", { min: 0, max: 65_535 }),
  surface: setting.choice(["both", "boards", "native"], "The protocols to serve."),
  allowUnauthenticated: setting.switch("Serve boards with auth off on an address other than loopback."),
  corsOrigin: setting.list("An origin whose pages may call the cluster, or * for any. None by default."),
  logLevel: setting.choice(["info", "debug", "warn", "error", "silent"], "The least that is logged."),
  requestMsMax: setting.whole(30_000, "How long a client may take to send a whole request."),
  drainGraceMs: setting.whole(
    1000,
    "How long a stopping node goes on refusing, so that routers learn of it.",
    {
      min: 0,
    },
  ),
  drainMsMax: setting.whole(20_000, "How long a stopping node waits for the requests that it has taken."),
  ...authSettings,
  ...boardSettings,
  ...replicaSettings,
  ...sqlSettings,
};
export type NodeSettings = SettingsOf<typeof nodeSettings>;
