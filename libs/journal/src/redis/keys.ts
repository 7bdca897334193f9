import { createHash } from "node:crypto";
import type { LogId, LogKind } from "../journal.ts";

/** Part of the stored format. A bucket's keys share a hash tag, so Redis Cluster keeps them together. */
export const bucketCount = 256;

export const allBuckets = Array.from({ length: bucketCount }, (_, bucket) => bucket);

export function markerKey(bucket: number): string {
  return `lf:{${bucket}}:marker`;
}

export function catalogKey(bucket: number, kind: LogKind): string {
  return `lf:{${bucket}}:names:${kind}`;
}

export interface LogKeys {
  bucket: number;
  catalog: string;
  log: string;
  index: string;
  blobs: string;
  staging: string;
  chunks: string;
  pins: string;
  /** The prefix of each owner's key. */
  leases: string;
}

const known = new WeakMap<LogId, LogKeys>();

export function keysOf(log: LogId): LogKeys {
  const cached = known.get(log);
  if (cached) return cached;
  const name = `${log.kind}:${log.name}`;
  const bucket = createHash("sha256").update(name).digest().readUInt8(0);
  const key = (section: string): string => `lf:{${bucket}}:${section}:${name}`;
  const keys = {
    bucket,
    catalog: catalogKey(bucket, log.kind),
    log: key("log"),
    index: key("index"),
    blobs: key("blobs"),
    staging: key("staging"),
    chunks: key("chunks"),
    pins: key("pins"),
    leases: key("leases"),
  };
  known.set(log, keys);
  return keys;
}
