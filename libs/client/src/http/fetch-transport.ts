import {
  causeOf,
  type Delivery,
  type HttpRequest,
  type ReplyHead,
  replyTooLong,
  type Transport,
} from "./transport.ts";

/** `fetch` never tells whether a failed request left, so this transport never reports `unsent`. */
export const fetchTransport: Transport = {
  send(request) {
    const abort = new AbortController();
    return { delivery: deliver(request, abort.signal), cancel: (cause) => abort.abort(new Error(cause)) };
  },

  async stream(request, signal) {
    const response = await start(request, signal);
    return { ...headOf(response), chunks: chunksOf(response) };
  },
};

function start({ method, origin, path, headers, body }: HttpRequest, signal: AbortSignal): Promise<Response> {
  return fetch(origin + path, { method, headers, body, signal, redirect: "manual" });
}

async function deliver(request: HttpRequest, signal: AbortSignal): Promise<Delivery> {
  try {
    const response = await start(request, signal);
    return { kind: "reply", ...headOf(response), text: await textOf(response, request.replyBytesMax) };
  } catch (error) {
    return { kind: "lost", cause: causeOf(error) };
  }
}

async function textOf(response: Response, bytesMax: number | undefined): Promise<string> {
  if (bytesMax === undefined) return response.text();
  let bytes = 0;
  const bounded = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      bytes += chunk.length;
      if (bytes > bytesMax) throw replyTooLong(bytesMax);
      controller.enqueue(chunk);
    },
  });
  return new Response(response.body?.pipeThrough(bounded)).text();
}

function headOf({ status, headers }: Response): ReplyHead {
  return { status, header: (name) => headers.get(name) ?? undefined };
}

/** Not every browser can iterate over a ReadableStream. */
async function* chunksOf(response: Response): AsyncGenerator<Uint8Array> {
  const reader = response.body?.getReader();
  if (!reader) return;
  for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value;
}
