import { randomBytes } from "node:crypto";
import { resolve } from "node:path";
import { OperatorError } from "#operator/messages";
import type { Owner } from "./object-store.ts";

/** `url` is the one spelling of the place: a folder is absolute, and nothing ends in a slash. */
export type ObjectsAddress = { url: string } & (
  | { kind: "file"; folder: string }
  | { kind: "s3"; bucket: string; prefix: string }
);

/** A prefix has only the characters that need no escaping in a URL or in XML, and no part that begins with a dot. */
const s3Url = /^s3:\/\/([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:\/[\w=-][\w.=-]*)*)\/?$/;

/** Its errors never quote the URL, into which someone may have put a key. */
export function parseObjectsAddress(text: string, what = "--objects"): ObjectsAddress {
  const path = /^file:(?:\/\/(?=\/))?(.+)$/.exec(text)?.[1];
  if (path) return { kind: "file", url: `file:${resolve(path)}`, folder: resolve(path) };
  const [, bucket, prefix = ""] = s3Url.exec(text) ?? [];
  if (bucket) return { kind: "s3", url: `s3://${bucket}${prefix}`, bucket, prefix: prefix.slice(1) };
  throw new OperatorError(
    `${what} must be file:DIR, or s3://BUCKET/PREFIX with a prefix of letters, digits and / . _ - =; keys and the endpoint go in the AWS_* variables`,
  );
}

/** A place below `url` that no other journal has. Two journals in one would collect each other's objects. */
export function newPrefixIn(url: string): string {
  return parseObjectsAddress(`${parseObjectsAddress(url).url}/${randomBytes(8).toString("hex")}`).url;
}

/** Whether `prefix` is one that `newPrefixIn` could have made of `url`, or is `url` itself. */
export function isPrefixIn(url: string, prefix: string): boolean {
  const given = parseObjectsAddress(url).url;
  return prefix === given || prefix.replace(/\/\w+$/, "") === given;
}

/** Where an owner's objects lie below the prefix. A folder may ignore case, so `Acme` is spelled `-acme`. */
export function pathOf({ kind, name }: Owner): string {
  const spelled = name.replace(/[^a-z0-9_]/g, (char) =>
    /[A-Z]/.test(char) ? `-${char.toLowerCase()}` : `.${char.charCodeAt(0).toString(16)}.`,
  );
  return `${kind}/${spelled}`;
}

/** The name of the log that has a folder of this name. */
export function nameOfFolder(spelled: string): string {
  return spelled.replace(/-([a-z])/g, (_, letter: string) => letter.toUpperCase());
}
