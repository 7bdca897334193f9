import { z } from "zod";
import { command } from "./commands.ts";
import { type BodyOf, type QueryTag, queryKind } from "./queries.ts";
import { counter, logName, positive, signature } from "./values.ts";

export const version = 1;

/** Names these shapes. Every signature binds it. It changes only with a build that cannot read the old ones. */
export const definition = "6d5d844a781fc2d61bca64ecbc9695a91e5622eaa8000628330c3b67779b4003";

const identity = { version: z.literal(version), definition: z.literal(definition), realm: logName };

/** Canonical padded base64. Only `decodeBase64` checks that. */
const bulk = z.string().meta({ contentEncoding: "base64" });

export const request = z
  .strictObject({ ...identity, principal: counter, sequence: positive, command })
  .meta({ id: "Request" });
export type Request = z.output<typeof request>;

export const query = z
  .strictObject({ ...identity, principal: counter, kind: queryKind })
  .meta({ id: "Query" });
export type Query = z.output<typeof query>;

export const commandEnvelope = z
  .strictObject({ request, signature, blocks: bulk.nullish() })
  .meta({ id: "CommandEnvelope" });
export type CommandEnvelope = z.output<typeof commandEnvelope>;

export const signedQuery = z.strictObject({ query, signature }).meta({ id: "SignedQuery" });
export type SignedQuery = z.output<typeof signedQuery>;

export const response = z
  .strictObject({
    ...identity,
    position: positive,
    /** The caller's last used sequence. After a restore, or in a realm made anew, it is far ahead. */
    principal_sequence: counter,
    body: z.unknown(),
  })
  .meta({ id: "Response" });
export type Response<Tag extends QueryTag = QueryTag> = Omit<z.output<typeof response>, "body"> & {
  body: BodyOf<Tag>;
};

export const blocksResponse = z.strictObject({ response, blocks: bulk }).meta({ id: "BlocksResponse" });
