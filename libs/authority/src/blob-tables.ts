// Where a log's blobs lie once a flush has taken them from the journal. Only a flush writes these tables, never a
// record, so a state has them exactly as its manifest does. See replica/blobs.ts.
import { table } from "#state/table";

/** In base64, keyed `position digest`. A flush only adds at the end, so merges seldom have to rewrite them. */
export const blobBytes = table<string, string>("blobBytes");
/** By digest: the position in its key, and the weight of its row, so that deleting that reads nothing. */
export const blobPlaces = table<string, [position: number, weight: number]>("blobPlaces");
/** The digests that a flush left in the journal, because it had taken as much as one may. */
export const blobsLeft = table<string, true>("blobsLeft");

export const blobTables = [blobBytes, blobPlaces, blobsLeft];

export function isBlobTable(name: string): boolean {
  return blobTables.some((each) => each.name === name);
}
