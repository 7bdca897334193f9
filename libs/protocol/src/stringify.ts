import { flatten, JsonText } from "./json-text.ts";
import type { Task } from "./task.ts";

function isContainer(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

/** Whether `JSON.stringify` can write it as it is. */
function isFlat(value: object, sortKeys: boolean): boolean {
  return (!sortKeys || Array.isArray(value)) && !Object.values(value).some(isContainer);
}

/** A value of no more members than this, at all its levels, is written in one step. */
const membersPerStep = 64;

/**
 * Compact JSON, a member at a time. With `sortKeys`, it is the text of which a digest is taken. Each member is
 * flattened in its own step, or whoever first read the whole would walk a million parts in one.
 */
export function* stringify(value: unknown, sortKeys = false): Task<string> {
  const whole = textWithin({ members: membersPerStep }, value, sortKeys);
  if (whole !== undefined) return whole;
  const fields = value as Record<string, unknown>;
  if (isFlat(fields, sortKeys)) return JSON.stringify(value);

  let members = "";
  if (Array.isArray(value)) {
    for (const item of value) {
      members += (members && ",") + flatten(yield* stringify(item, sortKeys));
      yield;
    }
    return `[${members}]`;
  }
  const names = Object.keys(fields);
  for (const name of sortKeys ? names.sort() : names) {
    const field = fields[name];
    if (field === undefined) continue;
    const nested = isContainer(field);
    members += `${members && ","}${scalarText(name)}:${nested ? flatten(yield* stringify(field, sortKeys)) : scalarText(field)}`;
    if (nested) yield;
  }
  return `{${members}}`;
}

/** The same text, or undefined if `room` runs out. Most writes are small, and a generator for each level is slow. */
function textWithin(room: { members: number }, value: unknown, sortKeys: boolean): string | undefined {
  if (!isContainer(value)) return scalarText(value);
  if (value instanceof JsonText) return sortKeys ? (value.sorted as string) : value.text;
  let members = "";
  if (Array.isArray(value)) {
    room.members -= value.length;
    if (room.members < 0) return undefined;
    for (const item of value) {
      const text = textWithin(room, item, sortKeys);
      if (text === undefined) return undefined;
      members = members ? `${members},${text}` : text;
    }
    return `[${members}]`;
  }
  const names = Object.keys(value);
  room.members -= names.length;
  if (room.members < 0) return undefined;
  for (const name of sortKeys ? names.sort() : names) {
    const member = (value as Record<string, unknown>)[name];
    if (member === undefined) continue;
    const text = textWithin(room, member, sortKeys);
    if (text === undefined) return undefined;
    members += labelOf(name)[members ? 1 : 0] + text;
  }
  return members ? `${members}}` : "{}";
}

/** The same few names are in every write. Past these bounds, which come to 400 KB, all are forgotten or none is kept. */
const labelsMax = 1024;
const labelledCharsMax = 32;
const labels = new Map<string, [first: string, later: string]>();

/** What stands before a field's value. */
function labelOf(name: string): [first: string, later: string] {
  let label = labels.get(name);
  if (label) return label;
  const quoted = scalarText(name);
  label = [`{${quoted}:`, `,${quoted}:`];
  if (labels.size >= labelsMax) labels.clear();
  if (name.length <= labelledCharsMax) labels.set(name, [flatten(label[0]), flatten(label[1])]);
  return label;
}

const needsNoEscape = /^[ !#-[\]-~]*$/;

/** Each write quotes every name and text in it, and the pattern is much cheaper than `JSON.stringify`. */
function scalarText(value: unknown): string {
  if (typeof value !== "string")
    return Number.isFinite(value) || typeof value === "boolean" ? `${value}` : "null";
  return needsNoEscape.test(value) ? `"${value}"` : JSON.stringify(value);
}
