import { advanced, type SettingsOf, setting, timerRange } from "#operator/settings";
import { boardLimits } from "#protocol/board/limits";

const MiB = 1024 * 1024;

const table = {
  host: setting.text("127.0.0.1", "The address to listen on."),
  port: setting.whole(8080, "The port to listen on; 0 takes a free one.", { min: 0, max: 65_535 }),
  node: setting.list("The URL of a node."),
  nodesFile: setting.optionalText("A file with one node URL a line. Changes apply without a restart."),
  allowUnauthenticated: setting.switch("Serve nodes that have auth off on an address other than loopback."),
  tlsCertFile: setting.optionalText("A PEM certificate chain. With its key, the router serves HTTPS."),
  tlsKeyFile: setting.optionalText("The PEM private key of the certificate."),
  logLevel: setting.choice(["info", "debug", "warn", "error", "silent"], "`debug` logs every request."),

  disableHedging: setting.switch("Never keep two copies of a request in flight. Failover stays on."),
  hedgeDelayMsMin: setting.whole(10, "The least wait before a hedge, so that jitter buys none.", timerRange),
  hedgeDelayMsMax: setting.whole(2000, "The longest wait before a hedge.", timerRange),
  hedgePercent: setting.whole(5, "Hedges earned by a hundred requests.", { min: 0, max: 100 }),
  hedgeBurst: setting.whole(
    100,
    "Hedges that can be saved up for a stall. One board or realm gets up to half.",
    { min: 0 },
  ),
  lostRacesMax: setting.whole(3, "Races that a node loses, one after another, before it is demoted."),
  demotionMs: setting.whole(1000, "The least time that a demotion lasts. Repeats double it, up to 8 times."),
  probeIntervalMs: setting.whole(100, "The time between health probes of a node.", timerRange),
  silenceMsMin: setting.whole(250, "The least time that a node may stay mute while others answer probes."),
  warmIntervalMs: setting.whole(1000, "The time between warm-ups of a log's standby."),
  warmsPerSecondMax: setting.whole(50, "Warm-ups a second over all logs; 0 sends none.", { min: 0 }),

  requestsMax: setting.whole(4096, "Ordinary requests in flight. One board or realm gets up to half."),
  waitsMax: setting.whole(2048, "Transit waits in flight. One realm gets up to half."),
  controlsMax: setting.whole(64, "Reserved Transit controls in flight. One realm gets up to half."),
  streamsMax: setting.whole(24_576, "Open streams. One board gets up to half."),
  connectionsMax: setting.whole(
    32_768,
    "Client connections. A further one displaces the one that has been idle longest.",
  ),
  nodeConnectionsMax: setting.whole(
    512,
    "Connections to one node for ordinary requests. One board or realm gets up to half.",
  ),
  bodyBytesMax: setting.whole(boardLimits.mutationBytesMax, "The size of a board request's body."),
  replyBytesMax: setting.whole(2 * boardLimits.resultBytesMax, "The size of one reply or one watch event."),
  bufferedBytesMax: setting.whole(
    512 * MiB,
    "Requests, replies and events that the router holds. One board or realm gets up to half.",
  ),
  receiveMsMax: setting.whole(30_000, "The time that a client has to send a request.", timerRange),
  requestMsMax: setting.whole(30_000, "The time that the nodes have to answer, over all copies.", timerRange),
  readerStallMsMax: setting.whole(30_000, "The time that a client may leave a reply unread.", timerRange),
  streamIdleMsMax: setting.whole(40_000, "The time that a node may send nothing on a stream."),
  resumeMsMax: setting.whole(10_000, "The time that a watch looks for another node before it ends."),
  drainMsMax: setting.whole(15_000, "The time that requests in flight get at shutdown.", timerRange),
};

export const routerSettings = advanced(table, [
  "host",
  "port",
  "node",
  "nodesFile",
  "allowUnauthenticated",
  "tlsCertFile",
  "tlsKeyFile",
  "logLevel",
  "disableHedging",
  "requestsMax",
  "bodyBytesMax",
  "bufferedBytesMax",
  "requestMsMax",
  "drainMsMax",
]);

export type RouterSettings = SettingsOf<typeof routerSettings>;
