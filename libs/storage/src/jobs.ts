import { compress, decompress } from "#state/block";
import { mergeBlocks, writeRows } from "#state/segment-writer";

/** The work that is done off the serving thread. Each takes and gives plain data. */
export const jobs = {
  writeRows,
  mergeBlocks,
  compress: (bytes: Uint8Array): Uint8Array => compress(bytes),
  decompress: ({ bytes, size }: { bytes: Uint8Array; size: number }): Uint8Array => decompress(bytes, size),
};

export type JobName = keyof typeof jobs;
export type JobInput<Name extends JobName> = Parameters<(typeof jobs)[Name]>[0];
export type JobResult<Name extends JobName> = ReturnType<(typeof jobs)[Name]>;

export function runJob<Name extends JobName>(name: Name, input: JobInput<Name>): JobResult<Name> {
  return (jobs[name] as (input: JobInput<Name>) => JobResult<Name>)(input);
}

/** A buffer that has crossed from another thread is a plain array of bytes. */
export function asBuffer({ buffer, byteOffset, length }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, length);
}
