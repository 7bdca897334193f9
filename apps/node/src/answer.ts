import type { Label } from "#protocol/outcome";

/** The three outcomes of a write, and `refused` for a copy that did nothing and so decides nothing. */
export const writeOutcomes = ["accepted", "rejected", "uncertain", "refused"] as const;
export type WriteCounts = Partial<Record<(typeof writeOutcomes)[number], number>>;

/** A whole reply of either surface. */
export interface Answer {
  status: number;
  label: Label;
  /** JSON text, unless `contentType` says otherwise. A long one is in parts, since to join them would be a long step. */
  body: string | Buffer | Buffer[];
  contentType?: string;
  /** The realm that the signed body named. A router charges that one, whatever the unsigned hint said. */
  realm?: string;
  /** Set on a refusal that another node must not be asked to make good. */
  final?: boolean;
  /** Set, with no body, on the answer to a read that came by trunk and is too large to go back on it. */
  needsHttp?: true;
  /** The tag or code, if it is an error. */
  error?: string;
  /** What was wrong with the request, where the body has no room to say. */
  problem?: string;
  /** What went wrong inside the node, for the log alone. */
  cause?: unknown;
  /** For a request whose writes each have their own outcome. */
  writes?: WriteCounts;
}

export function sizeOf({ body }: Answer): number {
  return Array.isArray(body) ? body.reduce((sum, part) => sum + part.length, 0) : Buffer.byteLength(body);
}

export function bytesOf({ body }: Answer): Buffer {
  if (typeof body === "string") return Buffer.from(body);
  return Array.isArray(body) ? Buffer.concat(body) : body;
}
