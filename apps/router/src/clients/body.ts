import { transitLimits } from "#protocol/transit/limits";
import type { Call } from "./call.ts";

/**
 * Collects the body, which every copy repeats. It is charged as it arrives, so a slow sender holds only what it
 * has sent. If it is refused, the client is answered and `received` is not called.
 */
export function receiveBody(call: Call, received: (body: Buffer) => void): void {
  const { request, placement, services } = call;
  const bytesMax =
    placement.surface === "native" ? transitLimits.bodyBytesMax : services.settings.bodyBytesMax;
  const fits = (bytes: number): boolean => {
    if (bytes > bytesMax) call.fail("tooLarge", `The body is past the limit of ${bytesMax} bytes.`);
    return bytes <= bytesMax;
  };
  if (!fits(Number(request.headers["content-length"] ?? 0))) return;

  const chunks: Buffer[] = [];
  let bytes = 0;
  const onData = (chunk: Buffer): void => {
    bytes += chunk.length;
    if (fits(bytes) && call.admit("bytes", chunk.length)) chunks.push(chunk);
    else request.off("data", onData).off("end", onEnd);
  };
  const onEnd = (): void => {
    const body = chunks[0]?.length === bytes ? chunks[0] : Buffer.concat(chunks);
    chunks.length = 0;
    received(body);
  };
  request.on("data", onData).on("end", onEnd);
}
