import { socketProtocol } from "#protocol/frames/format";
import type { SocketPlatform } from "./connection.ts";

/** As much of the standard's as is used. Node's types have none. */
declare class WebSocket {
  constructor(url: string, protocol: string);
  binaryType: string;
  onopen: () => void;
  onclose: () => void;
  onmessage: (event: { data: ArrayBuffer }) => void;
  send(bytes: Uint8Array): void;
  close(): void;
}

/**
 * Only in a page or its workers. Other runtimes have a `WebSocket` too, but an idle one would keep their programs
 * running, or may not be shared between their requests.
 */
export function browserSockets(): SocketPlatform | undefined {
  const isBrowser = "WebSocket" in globalThis && ("document" in globalThis || "importScripts" in globalThis);
  if (!isBrowser) return undefined;
  const page = globalThis as Partial<EventTarget>;
  const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];
  return {
    open(url, { opened, message, closed }) {
      const socket = new WebSocket(url, socketProtocol);
      socket.binaryType = "arraybuffer";
      socket.onopen = opened;
      // A socket whose network has gone stays open and mute, and each call on it would wait out its time.
      const lose = (): void => {
        page.removeEventListener?.("offline", lose);
        closed();
      };
      page.addEventListener?.("offline", lose);
      socket.onclose = lose;
      socket.onmessage = ({ data }) => message(new Uint8Array(data));
      return socket;
    },
    encode: (text) => encoder.encode(text),
    decode: (bytes) => decoder.decode(bytes),
    allocate: (length) => new Uint8Array(length),
    readLatin1: (bytes, from, to) => String.fromCharCode(...bytes.subarray(from, to)),
    writeLatin1(bytes, at, text) {
      for (let index = 0; index < text.length; index++) bytes[at + index] = text.charCodeAt(index);
    },
    defer: (action) => queueMicrotask(action),
  };
}
