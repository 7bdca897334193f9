/** Every header that Lakefront gives a meaning. */
export const header = {
  board: "x-lakefront-board",
  /** An unsigned placement hint. The signed body decides the realm, which a node names here in its reply. */
  realm: "x-lakefront-realm",
  /**
   * From a router: the caller's connection has lately signed for the realm that it hints at. It chooses a queue and
   * grants nothing. Routers pass on any `x-lakefront-` header of a caller's, hence the other prefix.
   */
  knownSigner: "x-router-known-signer",
  idempotent: "x-lakefront-idempotent",
  /** When the request was first sent, in epoch milliseconds by the cluster's clock. */
  sentAt: "x-lakefront-sent-at",
  /** The cluster's clock in epoch milliseconds, on every reply. */
  time: "x-lakefront-time",
  outcome: "x-lakefront-outcome",
  /** On a refusal that is the log's own doing, such as being over its share. Another node must not be tried. */
  final: "x-lakefront-final",
  /** A node's id, on its own replies. The router passes it on as `servedBy`. */
  node: "x-lakefront-node",
  /** Present on every reply of a node that is shutting down. */
  draining: "x-lakefront-draining",
  /** `on` or `off`, on a node's `/health`: whether it demands credentials. A public router checks it. */
  auth: "x-lakefront-auth",
  /** On a node's `/health`: what a router may `CONNECT` to, for a trunk. */
  trunk: "x-lakefront-trunk",
  /** On a node's `/health`, if there are any: the origins that CORS allows, as `a b`. A router's sockets follow it. */
  origins: "x-lakefront-origins",
  /** On the `/health` of a node with the native surface alone: its ordinary, wait and control slots, as `4,4,2`. */
  slots: "x-lakefront-slots",
  /** On `/health`, for `lakefront doctor`: the server's version, and the installation that a node serves. */
  version: "x-lakefront-version",
  installation: "x-lakefront-installation",
  /** On `/health`, while any holds: the causes of the conditions that need an operator, as `a,b`. */
  conditions: "x-lakefront-conditions",
  /** On a node's `/health`: its `NodeVitals`, as JSON. */
  vitals: "x-lakefront-vitals",
  /** On `/health`, for `lakefront doctor`: the server's own clock, which `time` need not agree with. */
  ownTime: "x-lakefront-own-time",
  /** On a node's `/health`, if there are any: its settings that the installation's limits override, in words. */
  overridden: "x-lakefront-overridden",
  /** Why a Transit request was refused, for people: its body may hold only the code. */
  problem: "x-lakefront-problem",
  servedBy: "x-lakefront-served-by",
  hedged: "x-lakefront-hedged",
  challenge: "www-authenticate",
  requestId: "x-request-id",
  traceparent: "traceparent",
  lastEventId: "last-event-id",
  transitWait: "x-transit-wait",
  transitControl: "x-transit-control",
} as const;

/** The rule for board ids and realm names. Names that differ in case are different. */
export const logNamePattern = /^[A-Za-z0-9_]{1,64}$/u;

export function isLogName(name: string): boolean {
  return logNamePattern.test(name);
}
