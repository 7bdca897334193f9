import type { Head, Message } from "./http.ts";
import { runningNetwork } from "./network.ts";
import { runningHost } from "./world.ts";

/** Sends a request whose reply is read piece by piece. It fails once the connection breaks or `signal` aborts. */
export async function openStream(address: string, message: Message, signal: AbortSignal) {
  signal.throwIfAborted();
  const arrived: Buffer[] = [];
  let head: Head | undefined;
  let ending: "complete" | "broken" | undefined;
  let wake = () => {};
  const news = () =>
    new Promise<void>((resolve) => {
      wake = resolve;
    });
  const broken = () => {
    ending ??= "broken";
    wake();
  };
  const hangUp = runningNetwork().send(runningHost(), address, message, {
    connected() {},
    segment(segment) {
      head ??= segment.head;
      if (segment.bytes?.length) arrived.push(segment.bytes);
      if (segment.last) ending = "complete";
      wake();
    },
    broken,
  });
  signal.addEventListener("abort", () => {
    hangUp();
    broken();
  });

  async function* chunks(): AsyncGenerator<Buffer> {
    while (arrived.length > 0 || !ending) {
      if (arrived.length > 0) yield arrived.shift() as Buffer;
      else await news();
    }
    if (ending === "broken") throw connectionBroke;
  }

  await news();
  if (!head) throw connectionBroke;
  return { ...head, chunks: chunks() };
}

export const connectionBroke = new Error("the connection broke");
