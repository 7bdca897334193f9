import { Pool } from "undici";

export interface Reply {
  status: number;
  headers: Record<string, string | string[] | undefined>;
  text: string;
}

/** Bounds the sockets that an open loop piles up behind a stall. Further requests queue, and their wait counts. */
const connectionsMax = 1024;

/** The one HTTP client of every benchmark. It shares the cores with what it measures, so it does little. */
export class Http {
  readonly #pool: Pool;

  constructor(url: string) {
    this.#pool = new Pool(url, { connections: connectionsMax, headersTimeout: 0, bodyTimeout: 0 });
  }

  /** Fails on any status but 200. */
  post(path: string, body: string, headers: string[] = []): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const reply: Reply = { status: 0, headers: {}, text: "" };
      const chunks: Buffer[] = [];
      this.#pool.dispatch(
        { method: "POST", path, body, headers: ["content-type", "application/json", ...headers] },
        {
          onRequestStart() {},
          onResponseStart(_controller, status, replyHeaders) {
            reply.status = status;
            reply.headers = replyHeaders;
          },
          onResponseData: (_controller, chunk) => void chunks.push(chunk),
          onResponseEnd() {
            reply.text = Buffer.concat(chunks).toString();
            if (reply.status === 200) resolve(reply);
            else reject(new Error(`${path} answered ${reply.status} ${reply.text}`));
          },
          onResponseError: (_controller, error) => reject(error),
        },
      );
    });
  }

  async json<Value>(path: string, input: object, headers?: string[]): Promise<Value> {
    return JSON.parse((await this.post(path, JSON.stringify(input), headers)).text);
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }
}
