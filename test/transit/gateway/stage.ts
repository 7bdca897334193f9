import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { SignJWT } from "jose";
import { onTestFinished } from "vitest";
import { scratchFolder } from "#harness/program";
import { createGateway } from "#worker/index";

const secret = randomBytes(32).toString("hex");
export const secretFile = join(scratchFolder(), "secret");
writeFileSync(secretFile, secret);

export const everything = ["start,signal,await@flow/*", "send@counter/*"];

export function tokenOf(sub = "ann", gateway: unknown = everything, claims = {}) {
  const exp = Math.floor(Date.now() / 1000) + 3600;
  return new SignJWT({ sub, gateway, exp, ...claims })
    .setProtectedHeader({ alg: "HS256" })
    .sign(Buffer.from(secret));
}

export async function replyOf(response: Response) {
  return {
    status: response.status,
    label: response.headers.get("x-lakefront-outcome"),
    ...(await response.json()),
  };
}

/** Makes requests such as `POST workflows/flow/runs` of `send`, which is a gateway or `fetch`. */
export function asking(send, url = "http://gateway.invalid") {
  return async (
    line: string,
    { token = tokenOf(), key, json, body = JSON.stringify(json), headers } = {},
  ) => {
    const [method, path] = line.split(" ");
    const all = {
      authorization: `Bearer ${await token}`,
      ...(key && { "idempotency-key": key }),
      ...headers,
    };
    return replyOf(
      await send(new Request(`${url}/v1/${path}`, { method, headers: all, body, duplex: "half" })),
    );
  };
}

/** A gateway that stops when its test ends. */
export async function gatewayOn(realm, options = {}, create = createGateway) {
  const problems: string[] = [];
  const gateway = await create(realm, {
    authSecretFile: secretFile,
    callbackSecretFile: secretFile,
    onProblem: ({ message }) => problems.push(message),
    ...options,
  });
  onTestFinished(() => gateway.stop());
  return { gateway, ask: asking(gateway), problems };
}

export const accepted = { status: 200, label: "settled", outcome: "accepted" };
export const refused = (status, code) => ({ status, label: "refused", outcome: "refused", error: { code } });
export const rejected = (status, code) => ({
  status,
  label: "settled",
  outcome: "rejected",
  error: { code },
});
export const uncertain = (code) => ({
  status: 503,
  label: "uncertain",
  outcome: "uncertain",
  error: { code },
});
