export interface StreamTerms {
  method: "GET" | "POST";
  /** For the metrics and the log. */
  name: string;
  /**
   * What a router does when the stream's node stops answering: `resume` it on another from the last event id, `end` it
   * so that its client opens it again, or `wait`, since no other node could go on with it.
   */
  withoutNode: "resume" | "end" | "wait";
}

/** The routes of the board surface whose reply is a stream, by path. HTTP and frames both carry each of them. */
export const streamRoutes = {
  "/watch": { method: "GET", name: "watch", withoutNode: "resume" },
  "/live": { method: "POST", name: "live", withoutNode: "end" },
  "/export": { method: "GET", name: "export", withoutNode: "wait" },
} as const satisfies Record<string, StreamTerms>;

export type StreamPath = keyof typeof streamRoutes;

export function streamAt(path: string): StreamTerms | undefined {
  return Object.hasOwn(streamRoutes, path) ? streamRoutes[path as StreamPath] : undefined;
}
