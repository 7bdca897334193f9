// A test cluster's tokens have no signature, and a request without one of them may do anything.
import { UnsecuredJWT } from "jose";
import type { HttpRequest, Transport } from "#client/http/transport";
import type { BoardTokens, Claims } from "#node/auth/claims";
import type { JsonObject } from "#protocol/json";

/** In seconds. A test may start its clock at any time. */
const never = Date.UTC(9999, 0) / 1000;

const operator: Claims = {
  sub: "test",
  exp: never,
  payload: {},
  boards: ["*"],
  verbs: ["read", "write", "admin"],
};

export function userToken(subject: string, claims: JsonObject): string {
  if (typeof subject !== "string" || subject === "") throw new TypeError("a user needs a subject");
  return new UnsecuredJWT({ ...claims, sub: subject, exp: never, boards: "*", verbs: ["user"] }).encode();
}

export const testTokens: BoardTokens = {
  keySet: undefined,
  async verify(token) {
    // Only a token with no signature ends so.
    if (!token.endsWith(".")) return operator;
    const { payload } = UnsecuredJWT.decode(token);
    return { ...operator, sub: payload.sub as string, payload: payload as JsonObject, verbs: ["user"] };
  },
};

/** Gives a token to each board request that has none. */
export function withToken(transport: Transport): Transport {
  const filled = (request: HttpRequest): HttpRequest =>
    request.path.startsWith("/v1/")
      ? request
      : { ...request, headers: { authorization: "Bearer operator", ...request.headers } };
  return {
    send: (request) => transport.send(filled(request)),
    stream: (request, signal) => transport.stream(filled(request), signal),
  };
}
