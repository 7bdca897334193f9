import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { Connections } from "#server/connections";
import { headersOf, Refusal } from "./replies.ts";
import { gatewayLimits } from "./settings.ts";

const { transferMsMax, drainMsMax } = gatewayLimits;

type Handler = (request: Request) => Promise<Response>;

export interface Listener {
  url: string;
  /** Takes no more connections, and lets the requests in flight finish. */
  close(): Promise<void>;
}

/** Serves a fetch handler with node:http. */
export async function listen(
  handler: Handler,
  { host, port, connectionsMax }: { host: string; port: number; connectionsMax: number },
): Promise<Listener> {
  const timeouts = {
    headersTimeout: transferMsMax,
    requestTimeout: 3 * transferMsMax,
    connectionsCheckingInterval: 1000,
  };
  const server = createServer(timeouts, (incoming, outgoing) => {
    exchange(handler, incoming, outgoing).catch(() => outgoing.destroy());
  });
  const connections = new Connections(server, connectionsMax, ({ kind, problem }) => {
    const { reply } = new Refusal(kind === "late" ? "RequestTimeout" : "MalformedRequest", problem);
    const { "content-type": _, ...headers } = headersOf(reply);
    return {
      status: reply.status,
      headers: Object.entries(headers).flat(),
      body: JSON.stringify(reply.body),
    };
  });
  await once(server.listen(port, host), "listening");
  return {
    url: `http://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`,
    close: () => connections.drain(() => once(server.close(), "close"), drainMsMax),
  };
}

async function exchange(
  handler: Handler,
  incoming: IncomingMessage,
  outgoing: ServerResponse,
): Promise<void> {
  const chunks = incoming.iterator({ destroyOnReturn: false });
  const request = requestOf(incoming, chunks);
  const response = request instanceof Request ? await handler(request) : request;
  // The rest of a refused body is read and dropped, or its sender might never get to read the refusal.
  chunks.return?.().then(
    () => incoming.resume(),
    () => {},
  );
  outgoing.writeHead(response.status, Object.fromEntries(response.headers));
  await pipeline(Readable.fromWeb(response.body as ReadableStream<Uint8Array>), outgoing);
}

function requestOf(
  { method, url, headersDistinct }: IncomingMessage,
  chunks: AsyncIterator<Buffer>,
): Request | Response {
  const pull = async (stream: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
    const { done, value } = await chunks.next();
    if (done) stream.close();
    else stream.enqueue(value);
  };
  try {
    return new Request(url?.startsWith("/") ? `http://gateway${url}` : String(url), {
      method,
      headers: Object.entries(headersDistinct).map(([name, values = []]) => [name, values.join(", ")]),
      body: method === "GET" || method === "HEAD" ? null : new ReadableStream({ pull }, { highWaterMark: 0 }),
      duplex: "half",
    });
  } catch {
    const { reply } = new Refusal("MalformedRequest", "the method, the URL or a header is not valid");
    return Response.json(reply.body, { status: reply.status, headers: headersOf(reply) });
  }
}
