import { unescape as percentDecode, escape as percentEncode } from "node:querystring";
import { type Entry, emptyHead, headText } from "../entry.ts";

/**
 * By default a table is vacuumed once a fifth of it is dead, which lets a large one grow for long. Giving back empty
 * pages takes a lock that would stop every log, and they are soon used again.
 */
const vacuumed = ["", "toast."]
  .flatMap((table) => [
    `${table}autovacuum_vacuum_scale_factor = 0.02`,
    `${table}autovacuum_vacuum_threshold = 1000`,
    `${table}vacuum_truncate = false`,
  ])
  .join(", ");

/**
 * A log is named `KIND:NAME`. `bytes` counts all that it ever appended. Its row has room beside it and no index on
 * what changes, so that an append rewrites it within its page. Bytes are not compressed, so a range is read alone.
 */
export const tables = `
  CREATE TABLE marker (is_only boolean PRIMARY KEY DEFAULT true CHECK (is_only), marker text NOT NULL);
  CREATE TABLE limits (name text PRIMARY KEY, value bigint NOT NULL);

  CREATE TABLE logs (
    log text COLLATE "C" PRIMARY KEY,
    head text NOT NULL DEFAULT '${headText(emptyHead)}',
    position bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0,
    trimmed_through bigint NOT NULL DEFAULT 0,
    checkpoint_position bigint NOT NULL DEFAULT 0,
    checkpoint_bytes bigint NOT NULL DEFAULT 0,
    reclaimed_below bigint NOT NULL DEFAULT 0,
    quarantine_position bigint,
    quarantine_reason text,
    claimant text,
    claim_until bigint
  ) WITH (fillfactor = 50, ${vacuumed});

  CREATE TABLE entries (
    log text COLLATE "C",
    position bigint,
    head text NOT NULL,
    bytes bigint NOT NULL,
    header text NOT NULL,
    payload bytea NOT NULL,
    PRIMARY KEY (log, position)
  ) WITH (${vacuumed});

  CREATE TABLE checkpoints (
    log text COLLATE "C" PRIMARY KEY,
    id text NOT NULL,
    head text NOT NULL,
    checkpoint text NOT NULL
  ) WITH (${vacuumed});

  CREATE TABLE blobs (log text COLLATE "C", name text COLLATE "C", content bytea NOT NULL, PRIMARY KEY (log, name))
    WITH (${vacuumed});
  CREATE TABLE objects (log text COLLATE "C", name text COLLATE "C", content bytea NOT NULL, PRIMARY KEY (log, name))
    WITH (${vacuumed});

  CREATE TABLE leases (
    log text COLLATE "C",
    owner text COLLATE "C",
    id text COLLATE "C",
    position bigint NOT NULL,
    subject text NOT NULL,
    opened_at bigint NOT NULL,
    ends_at bigint NOT NULL,
    is_closed boolean NOT NULL,
    PRIMARY KEY (log, owner, id)
  ) WITH (${vacuumed});
  CREATE INDEX ON leases (log, ends_at);

  ALTER TABLE entries ALTER payload SET STORAGE EXTERNAL;
  ALTER TABLE blobs ALTER content SET STORAGE EXTERNAL;
  ALTER TABLE objects ALTER content SET STORAGE EXTERNAL;`;

/** What an entry has besides its head and its payload. */
type Header = Pick<Entry, "first" | "previous" | "id">;

export function headerText({ first, previous, id }: Header): string {
  return `${first} ${previous} ${percentEncode(id)}`;
}

/** Damage is not detected here: it gives an entry that is not intact. */
export function parseHeader(text: string): Header {
  const [first, previous = "", id = ""] = text.split(" ");
  return { first: Number(first), previous, id: percentDecode(id) };
}
