import type { Server } from "node:http";
import type { Socket } from "node:net";
import { parse as parseQuery } from "node:querystring";
import { streamRoutes } from "#protocol/board/streams";
import { frameLimits } from "#protocol/frames/format";
import type { FrameResponse } from "#server/frames/response";
import { type FrameRequest, Session } from "#server/frames/session";
import { FrameReader, TrunkWriter, trunkLimits, trunkTarget } from "#server/frames/trunk";
import { drained } from "#server/outgoing";
import { type Answer, bytesOf, sizeOf } from "./answer.ts";
import type { NodeContext } from "./context.ts";
import {
  headersOf,
  joinedInTurns,
  type RequestHead,
  type Route,
  report,
  run,
  type StreamRoute,
  streamFailed,
} from "./routes.ts";

/** Serves routes to requests that come in frames, from a client's socket or a router's trunk. */
export class FramedRoutes {
  readonly #node: NodeContext;
  readonly #calls: Map<string, Route>;
  readonly #streams: Map<string, StreamRoute>;

  constructor(node: NodeContext, calls: Route[], streams: StreamRoute[]) {
    this.#node = node;
    this.#calls = new Map(calls.map((route) => [route.path, route]));
    this.#streams = new Map(streams.map((route) => [route.path, route]));
  }

  /** Never rejects. */
  serve(request: FrameRequest, response: FrameResponse, trunk?: TrunkWriter): Promise<void> {
    const route = this.#calls.get(request.url);
    return route ? this.#call(route, request, response, trunk) : this.#stream(request, response);
  }

  async #call(
    route: Route,
    { headers, body }: FrameRequest,
    response: FrameResponse,
    trunk: TrunkWriter | undefined,
  ): Promise<void> {
    const startedAt = performance.now();
    const head = { headers, response, byTrunk: trunk !== undefined };
    let answer: Answer;
    try {
      const admitted = await route.admit(head, Math.min(body.length, route.bodyBytesMax));
      if ("status" in admitted) {
        answer = admitted;
      } else if (response.closed) {
        return admitted.charge.release();
      } else {
        // The reply is charged for until it has left. A caller that cancels frees nothing until its work is done.
        admitted.charge.hold();
        response.on("close", () => admitted.charge.release());
        answer = await run(route, admitted, body);
      }
    } catch (cause) {
      answer = route.failed(cause);
    }
    // Nothing is awaited between asking whether the trunk is busy and adding to it.
    if (
      trunk &&
      route.isRead &&
      (answer.needsHttp || sizeOf(answer) > trunkLimits.replyBytesMax || trunk.busy)
    )
      return response.sendToHttp();
    return this.#respond(head, route.name, answer, startedAt);
  }

  async #stream({ url, headers, body }: FrameRequest, response: FrameResponse): Promise<void> {
    const startedAt = performance.now();
    const [path = ""] = url.split("?", 1);
    const route = this.#streams.get(path);
    if (!route) return response.sendToHttp();
    const { name } = streamRoutes[route.path];
    const head = { headers, response, name, query: parseQuery(url.slice(path.length + 1)), body };
    const refusal = await route.serve(head).catch(streamFailed);
    if (refusal && !response.headersSent) return this.#respond(head, name, refusal, startedAt);
    if (refusal) report(this.#node, headers, name, refusal, performance.now() - startedAt);
    if (!response.writableEnded) response.destroy();
  }

  async #respond(head: RequestHead, name: string, answer: Answer, startedAt: number): Promise<void> {
    const node = this.#node;
    const { headers, response, byTrunk } = head;
    const { status, body, contentType = "application/json" } = answer;
    report(node, headers, name, answer, performance.now() - startedAt);
    response.writeHead(status, ["content-type", contentType, ...headersOf(node, answer)]);
    const awaitReader = (): Promise<void> =>
      drained(response, node.settings.readerStallMsMax, () => response.destroy());
    if (byTrunk || sizeOf(answer) <= frameLimits.chunkBytesMax) {
      response.end(bytesOf(answer));
    } else {
      for await (const part of joinedInTurns(Array.isArray(body) ? body : [bytesOf(answer)])) {
        for (let at = 0; at < part.length && !response.closed; at += frameLimits.chunkBytesMax) {
          if (!response.write(part.subarray(at, at + frameLimits.chunkBytesMax))) await awaitReader();
        }
        if (response.closed) return;
      }
      response.end();
    }
    if (!response.closed) await awaitReader();
  }
}

/** Each router keeps one for calls and one for streams. Those past this are refused, and their routers use HTTP. */
const trunksMax = 512;
const trunkTerms = { requestsMax: trunkLimits.requestsMax, wholeBytesMax: Number.POSITIVE_INFINITY };

/** The node's ends of the routers' trunks. */
export class Trunks {
  readonly #node: NodeContext;
  readonly #routes: FramedRoutes;
  readonly #open = new Map<Socket, Session>();
  /** How many have ever come. */
  requests = 0;

  constructor(node: NodeContext, routes: FramedRoutes) {
    this.#node = node;
    this.#routes = routes;
  }

  accept(server: Server): void {
    server.on("connect", ({ url }, socket: Socket, early) => {
      socket.on("error", () => socket.destroy());
      const fit = url === trunkTarget && early.length === 0;
      if (fit && this.#open.size < trunksMax && !this.#node.draining.aborted) this.#serve(socket);
      else socket.destroy();
    });
  }

  /** Whether this is a trunk that has a request in progress, or a reply still to send. */
  isBusy(socket: Socket): boolean {
    return this.#open.get(socket)?.idle === false;
  }

  #serve(socket: Socket): void {
    const writer = new TrunkWriter(socket);
    const session = new Session(writer, trunkTerms, (request, response) => {
      this.requests++;
      void this.#routes.serve(request, response, writer);
    });
    const reader = new FrameReader(frameLimits.requestBytesMax, (frame) => {
      if (!session.receive(frame)) socket.destroy();
    });
    this.#open.set(socket, session);
    socket
      .setTimeout(this.#node.settings.keepAliveMs, () => session.idle && socket.destroy())
      .on("data", (chunk) => reader.push(chunk) || socket.destroy())
      .on("drain", () => session.drained())
      .on("end", () => socket.destroy())
      .on("close", () => {
        this.#open.delete(socket);
        session.close();
      })
      .write("HTTP/1.1 200 OK\r\n\r\n");
  }
}
