import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, type RequestListener, type Server, type ServerOptions } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { AddressInfo } from "node:net";
import { OperatorError } from "#operator/messages";
import { SocketAwareRequest } from "#server/frames/sockets";
import type { RouterSettings } from "./settings.ts";

/** Longer than the idle limit of common load balancers, so that they are the ones to close. */
const keepAliveMs = 72_000;
const headersMsMax = 10_000;
/** Room for a few thousand watchers that reconnect at once. */
const backlog = 4096;

export async function createListener(settings: RouterSettings, handle: RequestListener): Promise<Server> {
  const { tlsCertFile, tlsKeyFile, receiveMsMax } = settings;
  // A slow sender is cut off only if all three of these are set.
  const options: ServerOptions = {
    IncomingMessage: SocketAwareRequest,
    requestTimeout: receiveMsMax,
    headersTimeout: Math.min(receiveMsMax, headersMsMax),
    connectionsCheckingInterval: Math.min(receiveMsMax, 1000),
    keepAliveTimeout: keepAliveMs,
    // Node would refuse such a request by itself, with no envelope.
    requireHostHeader: false,
  };
  if (tlsCertFile === undefined && tlsKeyFile === undefined) return createServer(options, handle);
  if (tlsCertFile === undefined || tlsKeyFile === undefined) {
    throw new OperatorError("TLS needs both --tls-cert-file and --tls-key-file.");
  }
  try {
    const [cert, key] = await Promise.all([readFile(tlsCertFile), readFile(tlsKeyFile)]);
    return createTlsServer({ ...options, cert, key, handshakeTimeout: options.headersTimeout }, handle);
  } catch (error) {
    throw new OperatorError(
      `Cannot use ${tlsCertFile} and ${tlsKeyFile} for TLS: ${(error as Error).message}`,
    );
  }
}

/** Resolves to the URL that the server listens on. */
export async function listen(server: Server, settings: RouterSettings): Promise<string> {
  const { host, port, tlsCertFile } = settings;
  await once(server.listen({ host, port, backlog }), "listening");
  const scheme = tlsCertFile === undefined ? "http" : "https";
  return `${scheme}://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}
