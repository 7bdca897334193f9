/** Where a reply goes: as much of Node's `ServerResponse` as a reply in frames has too. */
export interface Outgoing {
  readonly headersSent: boolean;
  readonly writableEnded: boolean;
  readonly writableLength: number;
  readonly writableNeedDrain: boolean;
  readonly destroyed: boolean;
  /** The reply has left whole, or never will. */
  readonly closed: boolean;
  /** `headers` are names and values in turn. */
  writeHead(status: number, headers: string[]): unknown;
  flushHeaders(): void;
  write(chunk: Buffer | string): boolean;
  end(last?: Buffer | string): unknown;
  /** Cuts the reply off, so that its reader cannot take it for whole. */
  destroy(): unknown;
  cork(): void;
  uncork(): void;
  on(event: "close" | "drain", listener: () => void): this;
  off(event: "close" | "drain", listener: () => void): this;
}

/** Resolves when the reader has room for more, or is gone. After `stallMsMax` it calls `drop`, which must close it. */
export function drained(response: Outgoing, stallMsMax: number, drop: () => void): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      clearTimeout(stall);
      response.off("drain", done).off("close", done);
      resolve();
    };
    const stall = setTimeout(drop, stallMsMax).unref();
    response.on("drain", done).on("close", done);
  });
}
