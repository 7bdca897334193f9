import { checkOptions, withDefaults } from "#client/options";
import type { Realm } from "#client/transit/realm";
import { OperatorError } from "#operator/messages";
import { defaultsOf } from "#operator/settings";
import { readSecretFile } from "#server/tokens/settings";
import { TokenVerifier } from "#server/tokens/verifier";
import type { ContextOptions } from "../context.ts";
import { Admission } from "./admission.ts";
import { callbacksPath, readCallback } from "./callback-urls.ts";
import { callOf, checkMethod, routeOf } from "./calls.ts";
import { type Caller, callerReader } from "./grants.ts";
import { type Listener, listen } from "./listen.ts";
import { perform } from "./perform.ts";
import { RealmLink } from "./realm-link.ts";
import { answer, headersOf, Refusal, type Reply, uncertain } from "./replies.ts";
import { type GatewaySettings, gatewayLimits, gatewaySettings } from "./settings.ts";
import { deliverWebhook } from "./webhooks.ts";

type SecretFiles = "authSecretFile" | "callbackSecretFile";

/** The flags of `lakefront gateway`, in camel case. */
export type GatewayOptions = Partial<
  Omit<GatewaySettings, SecretFiles> & Record<SecretFiles, string | string[]>
> &
  Pick<ContextOptions, "onProblem">;

export interface Gateway {
  /** It never rejects: a failure is a reply. */
  (request: Request): Promise<Response>;
  /** Serves it over HTTP, on 127.0.0.1 by default, until it is stopped. Port 0 takes any that is free. */
  listen(address: { port: number; host?: string | undefined }): Promise<{ url: string }>;
  /** Refuses new requests, ends waits, and finishes the writes in hand. Killing the program instead loses nothing. */
  stop(): Promise<void>;
}

/** Throws if the realm cannot be reached, or does not know the key. From then on it outlasts any outage. */
export async function createGateway(realm: Realm, options: GatewayOptions): Promise<Gateway> {
  const settings = settingsOf(options);
  const tokens = TokenVerifier.from(settings, callerReader(settings.authGatewayClaim));
  const secrets = settings.callbackSecretFile.map(readSecretFile);
  if (!tokens && secrets.length === 0)
    throw new OperatorError("a gateway needs --auth-secret-file, --auth-jwks-url or --callback-secret-file");
  const link = await RealmLink.open(realm, { onProblem: options.onProblem });
  const stopping = new AbortController();
  tokens?.keySet?.follow({
    conditions: { raise: (_, detail) => link.report(`cannot fetch the key set: ${detail}`), clear() {} },
    draining: stopping.signal,
  });
  // Apart, since a subject that can start runs may get any number of callbacks.
  const ofSubjects = new Admission(settings);
  const ofCallbacks = new Admission(settings);

  const serve = async (request: Request): Promise<Response> => {
    if (stopping.signal.aborted) throw new Refusal("Unavailable", "the gateway is stopping");
    const { pathname } = new URL(request.url);
    const path = pathname.startsWith(settings.basePath) ? pathname.slice(settings.basePath.length) : "";
    if (path === "health") return responseOf(answer({}));
    if (path.startsWith(callbacksPath)) {
      // A mail scanner or a link's preview must not use the callback up.
      checkMethod(request, ["POST", "PUT", "PATCH"]);
      const target = readCallback(path.slice(callbacksPath.length), secrets);
      if (!target) throw new Refusal("Forbidden", "none of this gateway's secrets signed this URL");
      return ofCallbacks.admit(`${target.workflow} ${target.id}`, request, async ({ read }) =>
        deliverWebhook(link, target, request, await read(gatewayLimits.webhookBytesMax)),
      );
    }
    const route = routeOf(request, path);
    const caller = await authenticate(request, tokens);
    const call = callOf(request, route, caller);
    call.waitMs = Math.min(call.waitMs, settings.waitMsMax);
    return ofSubjects.admit(caller.sub, request, (allowance) => perform(link, caller.sub, call, allowance));
  };

  const inFlight = new Set<Promise<Response>>();
  const handle = (request: Request): Promise<Response> => {
    const response = serve(request).catch((error: unknown) => {
      if (error instanceof Refusal) return responseOf(error.reply);
      link.report("the gateway failed", error);
      return responseOf(
        uncertain({ code: "InternalError", message: "The gateway failed. Its log says why." }),
      );
    });
    inFlight.add(response);
    return response.finally(() => inFlight.delete(response));
  };

  const listeners: Listener[] = [];
  return Object.assign(handle, {
    async listen(address: Parameters<Gateway["listen"]>[0]) {
      checkOptions("listen", address, ["port", "host"]);
      const { port, host = "127.0.0.1" } = address;
      // Node would take an empty one for every interface.
      if (!host) throw new TypeError("host must not be empty");
      const connectionsMax = gatewayLimits.connectionsPerRequest * settings.requestsMax;
      const listener = await listen(handle, { host, port, connectionsMax });
      listeners.push(listener);
      return { url: listener.url };
    },
    async stop() {
      stopping.abort();
      link.endWaits();
      await Promise.all([...listeners.splice(0).map((listener) => listener.close()), ...inFlight]);
      await link.close();
    },
  });
}

function responseOf(reply: Reply): Response {
  return Response.json(reply.body, { status: reply.status, headers: headersOf(reply) });
}

async function authenticate(
  { headers }: Request,
  tokens: TokenVerifier<Caller> | undefined,
): Promise<Caller> {
  if (!tokens) throw new Refusal("Unauthenticated", "this gateway serves only callbacks");
  const token = /^bearer +(\S+)$/i.exec(headers.get("authorization") ?? "")?.[1];
  if (!token) throw new Refusal("Unauthenticated", "send the header Authorization: Bearer TOKEN");
  const caller = await tokens.verify(token);
  if (!("error" in caller)) return caller;
  const { _tag, message } = caller.error;
  throw new Refusal(_tag === "Unauthenticated" || _tag === "Overloaded" ? _tag : "Unavailable", message);
}

function settingsOf(options: GatewayOptions): GatewaySettings {
  const names = Object.keys(gatewaySettings) as (keyof GatewaySettings)[];
  checkOptions("createGateway", options, [...names, "onProblem"]);
  const { authSecretFile = [], callbackSecretFile = [] } = options;
  const settings = withDefaults(defaultsOf(gatewaySettings), {
    ...options,
    authSecretFile: [authSecretFile].flat(),
    callbackSecretFile: [callbackSecretFile].flat(),
  });
  for (const name of names) {
    const declared = gatewaySettings[name];
    const value = settings[name] as number;
    if (
      declared.kind === "whole" &&
      !(Number.isInteger(value) && value >= declared.min && value <= declared.max)
    )
      throw new RangeError(
        `${name} must be a whole number from ${declared.min} to ${declared.max}, not ${value}`,
      );
  }
  if (!settings.basePath.startsWith("/")) throw new OperatorError("--base-path must begin with /");
  return { ...settings, basePath: settings.basePath.replace(/\/?$/, "/") };
}
