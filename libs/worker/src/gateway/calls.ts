import { parseStrictJson } from "#protocol/json";
import { key as keyShape, name as nameShape } from "#protocol/transit/values";
import { callbackSignalPrefix } from "./callback-urls.ts";
import { type Caller, digestOf, type GatewayVerb, may, ownMark } from "./grants.ts";
import { Refusal } from "./replies.ts";
import { gatewayLimits } from "./settings.ts";

/** What a request asks for, which its token allows. */
export interface Call {
  verb: GatewayVerb;
  /** A workflow and a run's id, or a kind and a process's key. */
  kind: string;
  id: string;
  signal: string;
  /** Of a signal or a send. The realm scopes it to the run or the process. */
  deduplicationKey: string | undefined;
  sentAt: number | undefined;
  traceparent: string | undefined;
  waitMs: number;
}

const run = "v1/workflows/(?<kind>[^/]+)/runs/(?<id>[^/]+)";
const routes: { method: string; path: RegExp; verb: GatewayVerb }[] = [
  { method: "POST", path: /^v1\/workflows\/(?<kind>[^/]+)\/runs$/, verb: "start" },
  { method: "PUT", path: new RegExp(`^${run}$`), verb: "start" },
  { method: "GET", path: new RegExp(`^${run}$`), verb: "await" },
  { method: "POST", path: new RegExp(`^${run}/signals/(?<signal>[^/]+)$`), verb: "signal" },
  { method: "POST", path: /^v1\/processes\/(?<kind>[^/]+)\/(?<id>[^/]+)\/messages$/, verb: "send" },
];

const sentAtHeader = "x-lakefront-sent-at";

function malformed(message: string): Refusal {
  return new Refusal("MalformedRequest", message);
}

export function checkMethod({ method }: Request, allowed: string[]): void {
  const allow = allowed.join(", ");
  if (!allowed.includes(method)) throw new Refusal("MethodNotAllowed", `this path takes ${allow}`, { allow });
}

export interface Route {
  verb: GatewayVerb;
  parts: Partial<Record<"kind" | "id" | "signal", string>>;
}

/** `path` is what follows the base path. */
export function routeOf(request: Request, path: string): Route {
  const matching = routes.filter((route) => route.path.test(path));
  if (matching.length === 0) throw new Refusal("UnknownRoute", "there is no such route");
  checkMethod(
    request,
    matching.map(({ method }) => method),
  );
  const { verb, path: pattern } = matching.find(
    ({ method }) => method === request.method,
  ) as (typeof routes)[0];
  const parts = Object.entries(pattern.exec(path)?.groups ?? {});
  try {
    return { verb, parts: Object.fromEntries(parts.map(([name, part]) => [name, decodeURIComponent(part)])) };
  } catch {
    throw malformed("the path is not valid percent-encoded UTF-8");
  }
}

export function callOf({ url, headers }: Request, { verb, parts }: Route, caller: Caller): Call {
  const { kind = "", signal = "", id = caller.ownPrefix + digestOf(idempotencyKeyIn(headers)) } = parts;
  for (const { error } of [nameShape.safeParse(kind), keyShape.safeParse(id)])
    if (error) throw malformed(`a name in the path is not valid: ${error.issues[0]?.message}`);
  // Or one subject could use up another's key.
  if (verb === "start" && parts.id?.startsWith(ownMark))
    throw malformed(`an id that begins with ${ownMark} is made only from an Idempotency-Key`);
  if (signal.startsWith(callbackSignalPrefix))
    throw malformed(`a signal that begins with ${callbackSignalPrefix} comes only from a callback's URL`);

  const query = new URL(url).searchParams;
  const unknown = [...query.keys()].find((name) => name !== "waitMs" || verb === "signal");
  if (unknown !== undefined) throw malformed(`this route has no parameter ${unknown.slice(0, 64)}`);
  const waitMs = wholeOf("waitMs", query.get("waitMs")) ?? 0;
  for (const needed of verb === "start" && waitMs > 0 ? ([verb, "await"] as const) : [verb]) {
    if (may(caller, needed, kind, id)) continue;
    throw new Refusal("Forbidden", `the token does not allow ${needed}@${kind}/${parts.id ?? ownMark}`);
  }
  const isKeyed = verb === "signal" || verb === "send";
  return {
    verb,
    kind,
    id,
    signal,
    deduplicationKey: isKeyed
      ? `gateway/${digestOf(caller.sub, signal, idempotencyKeyIn(headers))}`
      : undefined,
    sentAt: wholeOf(sentAtHeader, headers.get(sentAtHeader)),
    traceparent: traceparentIn(headers),
    waitMs,
  };
}

/** It has no spaces, so a header that was sent twice, and joined, is not taken for a new key. */
function idempotencyKeyIn(headers: Headers): string {
  const key = headers.get("idempotency-key") ?? "";
  if (/^[!-~]{1,256}$/.test(key)) return key;
  throw malformed("this route needs one Idempotency-Key header, of 1 to 256 visible ASCII characters");
}

function wholeOf(what: string, text: string | null): number | undefined {
  if (text === null) return undefined;
  if (/^\d{1,15}$/.test(text)) return Number(text);
  throw malformed(`${what} must be a whole number of milliseconds`);
}

/** As W3C Trace Context says: a later version is read as far as 00 goes, and a bad header is ignored. */
function traceparentIn(headers: Headers): string | undefined {
  const shape = /^(?!ff)([\da-f]{2})(-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2})(-.*)?$/;
  const [, version, fields, more] = shape.exec(headers.get("traceparent") ?? "") ?? [];
  return fields === undefined || (version === "00" && more !== undefined) ? undefined : `00${fields}`;
}

/** No body is `undefined`, as when a client passes no value. */
export function valueIn(body: Uint8Array): unknown {
  if (body.length === 0) return undefined;
  const parsed = parseStrictJson(body, { depthMax: gatewayLimits.bodyNestingMax });
  if (parsed.ok) return parsed.value;
  throw malformed(`the body cannot be taken: ${parsed.problem.slice(0, 256)}`);
}
