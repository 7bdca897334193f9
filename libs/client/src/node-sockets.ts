import type { Socket } from "node:net";
import { setImmediate } from "node:timers";
import { WebSocket } from "ws";
import { frameLimits, socketProtocol } from "#protocol/frames/format";
import type { SocketPlatform } from "./socket/connection.ts";

/** All the bytes that it is handed are Buffers, since they come from `ws` or from its own functions. */
export const nodeSockets: SocketPlatform = {
  open(url, { opened, message, closed }) {
    let socket: Socket | undefined;
    const webSocket = new WebSocket(url, socketProtocol, {
      perMessageDeflate: false,
      maxPayload: frameLimits.messageBytesMax,
      finishRequest: (request) => request.on("socket", (given) => (socket = given.unref())).end(),
    });
    webSocket
      .on("open", opened)
      .on("message", (bytes) => message(bytes as Buffer))
      .on("error", closed)
      .on("close", closed);
    return {
      send: (bytes) => webSocket.send(bytes),
      // A closing handshake would keep the program running while the server is mute.
      close: () => webSocket.terminate(),
      hold: (isInUse) => (isInUse ? socket?.ref() : socket?.unref()),
    };
  },
  encode: (text) => Buffer.from(text),
  decode: (bytes) => (bytes as Buffer).toString(),
  allocate: (length) => Buffer.allocUnsafe(length),
  readLatin1: (bytes, from, to) => (bytes as Buffer).toString("latin1", from, to),
  writeLatin1: (bytes, at, text) => (bytes as Buffer).write(text, at, "latin1"),
  defer: (action) => setImmediate(action),
};
