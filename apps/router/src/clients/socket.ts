import { streamAt } from "#protocol/board/streams";
import type { FrameResponse } from "#server/frames/response";
import type { FrameHandler, FrameRequest } from "#server/frames/session";
import { planRequest } from "../policy/plan.ts";
import type { Services } from "../services.ts";
import { digestOf } from "./admission.ts";
import { type ClientRequest, Inbound } from "./inbound.ts";
import { admit, relayCall, relayStream, streamTarget } from "./relay.ts";

/** What HTTP's parser would have refused, and a node or undici might read otherwise than the router does. */
const pathPattern = /^[!-~]+$/;
const namePattern = /^[a-z0-9-]+$/;
const valuePattern = /^(?:[!-~](?:[ -~]*[!-~])?)?$/;

/** Makes the handler of one client's socket. From admission on, its requests go the way of those over HTTP. */
export function socketHandler(services: Services): FrameHandler {
  /** A connection keeps one token for long, so that is checked and hashed once. */
  let known: Token = { authorization: undefined, digest: "", isValid: true };
  return (frame, response) => {
    const { authorization } = frame.headers;
    if (authorization !== known.authorization) {
      known = {
        authorization,
        digest: digestOf(authorization),
        isValid: valuePattern.test(authorization ?? ""),
      };
    }
    relayFrame(services, frame, response, known);
  };
}

interface Token {
  authorization: string | undefined;
  digest: string;
  isValid: boolean;
}

function relayFrame(services: Services, frame: FrameRequest, response: FrameResponse, token: Token): void {
  const { url, headers, body } = frame;
  const mark = url.indexOf("?");
  const path = mark < 0 ? url : url.slice(0, mark);
  const plan = path.startsWith("/rpc/") ? planRequest("POST", path, headers) : undefined;
  const stream = plan ? undefined : streamAt(path);
  const target = plan ?? (stream && streamTarget(stream, url, headers));
  const { policy, settings } = services;
  if (!target || !policy.fleet.serves("boards") || body.length > settings.bodyBytesMax) {
    response.sendToHttp();
    return;
  }
  const rawHeaders: string[] = [];
  let isValid = token.isValid && pathPattern.test(url);
  for (const name in headers) {
    const value = headers[name] as string;
    isValid &&= name === "authorization" || (namePattern.test(name) && valuePattern.test(value));
    rawHeaders.push(name, value);
  }
  const method = stream?.method ?? "POST";
  const request: ClientRequest = {
    method,
    url,
    headers,
    rawHeaders,
    socket: response,
    tokenDigest: token.digest,
  };
  const inbound = new Inbound(services, request, response, target);
  if (!isValid)
    inbound.fail("malformed", "The path and headers must be printable ASCII, with names in lower case.");
  else if (!admit(inbound) || !inbound.admitBytes(body.length)) return;
  else if (plan) relayCall(inbound, plan, body);
  else if (stream) relayStream(inbound, stream, body);
}
