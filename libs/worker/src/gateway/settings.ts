import { advanced, type SettingsOf, setting, timerRange } from "#operator/settings";
import { transitLimits } from "#protocol/transit/limits";
import { tokenSettings } from "#server/tokens/settings";

const KiB = 1024;

export const gatewayLimits = {
  /** Of JSON. The realm takes no more. */
  bodyBytesMax: transitLimits.largeValueBytesMax,
  /** In base64 and with its headers, it must fit a signal. */
  webhookBytesMax: 512 * KiB,
  bodyNestingMax: 128,
  /** A sender or a reader that is slower loses its place. */
  transferMsMax: 10_000,
  /** A reply up to this size is covered by its request's place, and is not counted. */
  smallReplyBytesMax: 16 * KiB,
  /** Of `listen`, for each request that may be in flight: one for it, one for a callback, and two that are idle. */
  connectionsPerRequest: 4,
  /** How long a stopping server lets its requests finish. */
  drainMsMax: 10_000,
} as const;

export const grantsClaim = setting.text("gateway", "The claim that holds a token's grants at a gateway.");

export const gatewaySettings = {
  ...advanced(tokenSettings, ["authSecretFile", "authJwksUrl", "authIssuer", "authAudience"]),
  authGatewayClaim: grantsClaim,
  callbackSecretFile: setting.list(
    "The secret with which workers sign callback URLs. Give two while rotating.",
  ),
  basePath: setting.text("/", "The path under which the gateway's routes lie."),
  requestsMax: setting.whole(1024, "Requests in flight, waits included. One subject gets at most half."),
  bytesMax: setting.whole(
    32 * KiB * KiB,
    "Bytes of bodies and replies in flight. One subject gets at most half.",
    // Half must hold the largest body and the largest reply.
    { min: 5 * gatewayLimits.bodyBytesMax },
  ),
  waitMsMax: setting.whole(30_000, "The longest that a request waits for a result.", timerRange),
};
export type GatewaySettings = SettingsOf<typeof gatewaySettings>;
