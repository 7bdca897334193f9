import { z } from "zod";
import { logNamePattern } from "../headers.ts";
import { transitLimits } from "./limits.ts";

type Variants = Record<string, z.ZodType>;
type OneOut<V extends Variants> = { [Tag in keyof V]: { [T in Tag]: z.output<V[Tag]> } }[keyof V];
type OneIn<V extends Variants> = { [Tag in keyof V]: { [T in Tag]: z.input<V[Tag]> } }[keyof V];

/** A union whose values are objects with a single key, the tag. It costs one lookup a tag, not one parse. */
export function oneOf<V extends Variants>(id: string, variants: V): z.ZodType<OneOut<V>, OneIn<V>> {
  const tags = Object.entries(variants).map(([tag, variant]) => [tag, variant.exactOptional()]);
  return z
    .strictObject(Object.fromEntries(tags))
    .refine((value) => Object.keys(value).length === 1, "expected an object with exactly one key, its tag")
    .meta({ id, minProperties: 1, maxProperties: 1 }) as unknown as z.ZodType<OneOut<V>, OneIn<V>>;
}

export type TagOf<Union> = Union extends unknown ? keyof Union : never;
export type Variant<Union, Tag extends PropertyKey> = Union extends Record<Tag, infer Body> ? Body : never;
type Untagged<Union> = { [Tag in TagOf<Union>]: { tag: Tag; body: Variant<Union, Tag> } }[TagOf<Union>];

/** Turns a single-key union into one that `switch` can narrow. */
export function untag<Union extends object>(value: Union): Untagged<Union> {
  const [tag, body] = Object.entries(value)[0] as [string, unknown];
  return { tag, body } as Untagged<Union>;
}

export function orNull<T extends z.ZodType>(type: T): z.ZodDefault<z.ZodNullable<T>> {
  return type.nullable().default(null as never);
}

/** Zod reads on past an item that only fails a check, even with `abortEarly`. This list stops at any fault. */
export function list<T extends z.ZodType>(item: T): z.ZodArray<T> {
  return z.array(
    item.check(({ issues }) => {
      for (const issue of issues) Object.assign(issue, { continue: false });
    }),
  );
}

export function listOf<T extends z.ZodType>(type: T, max: number): z.ZodDefault<z.ZodArray<T>> {
  return list(type).max(max).default([]);
}

export function hex(bytesMax: number, bytesMin = 0): z.ZodString {
  return z
    .string()
    .min(2 * bytesMin)
    .max(2 * bytesMax)
    .regex(/^(?:[0-9a-f]{2})*$/, "expected bytes as lowercase hex");
}

/** Any script, but no control characters: the realm's indexes use them as separators. */
function text(lengthMin: number, lengthMax: number): z.ZodString {
  return (
    z
      .string()
      .min(lengthMin)
      .max(lengthMax)
      // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it refuses.
      .regex(/^[^\u0000-\u001f]*$/, "expected text without control characters")
      .refine((value) => value.isWellFormed(), "expected whole Unicode characters")
  );
}

export const empty = z.strictObject({});
export const counter = z.int().nonnegative().meta({ id: "Counter" });
/** A PID, an output's id or a sequence. Each kind of id is a position, so none is ever used again. */
export const positive = z.int().positive().meta({ id: "PositiveCounter" });
/** Epoch milliseconds. */
export const instant = counter;

export const digest = hex(32, 32).meta({ id: "Digest" });
export const publicKey = hex(32, 32).meta({ id: "PublicKey" });
export const signature = hex(64, 64).meta({ id: "Signature" });
export const value = hex(transitLimits.valueBytesMax).meta({ id: "Value" });
export const processState = hex(transitLimits.stateBytesMax).meta({ id: "State" });
/** Random bytes, so that two programs with one key never sign the same request. Batch items need none. */
export const nonce = hex(16).default("");

export const logName = z.string().regex(logNamePattern).meta({ id: "LogName" });
export const logNamePrefix = z.string().regex(/^[A-Za-z0-9_]{0,64}$/);
/** Names a kind, role, principal, resource, view, effect, subscription, worker, proposal or snapshot. */
export const name = z
  .string()
  .regex(/^[A-Za-z0-9_.:/-]{1,64}$/, "expected 1 to 64 ASCII letters, digits or _ . : / -")
  .meta({ id: "Name" });
export const key = text(1, transitLimits.keyLengthMax).meta({ id: "Key" });
export const prefix = text(0, transitLimits.keyLengthMax).meta({ id: "Prefix" });
export const reason = z
  .string()
  .max(512)
  .refine((words) => words.isWellFormed(), "expected whole Unicode characters");

export const runEnding = z.enum(["completed", "failed", "cancelled"]);
export type RunEnding = z.output<typeof runEnding>;

/** The header of W3C Trace Context, in its version 00. */
export const traceparent = z
  .string()
  .regex(/^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/, "expected a W3C traceparent of version 00");

export const address = oneOf("Address", { pid: positive, named: z.strictObject({ kind: name, key }) });
export type Address = z.output<typeof address>;

/** A time by the realm's clock. `after_ms` counts from the latest that it can be when the command is decided. */
export const deadline = oneOf("Deadline", { at: instant, after_ms: counter });
export type Deadline = z.output<typeof deadline>;

const pageCursor = z.string().max(1024);

/**
 * Selects a page. `after` is the `next` of the page before; it is opaque and confers no authority. A page can
 * be short or empty and still have a `next`: only `next: null` means the end.
 */
export const paging = {
  after: orNull(pageCursor),
  limit: z.int().min(1).max(transitLimits.pageItemsMax).default(64),
};

/** If given, the query is `CutExpired` unless the realm is at exactly this position. */
export const cut = orNull(counter);

export function pageOf<T extends z.ZodType>(
  item: T,
): z.ZodObject<{ items: z.ZodArray<T>; next: z.ZodNullable<z.ZodString> }, z.core.$strict> {
  return z.strictObject({ items: z.array(item), next: pageCursor.nullable() });
}

export interface Page<Item> {
  items: Item[];
  next: string | null;
}

/** One of `count` disjoint parts of the work, by a hash of the PID. */
export const share = z
  .strictObject({ index: counter, count: z.int().min(1).max(1024) })
  .refine(({ index, count }) => index < count, "expected an index below the count")
  .meta({ id: "Share" });
export type Share = z.output<typeof share>;

export function inShare(pid: number, part: Share | null): boolean {
  if (part === null) return true;
  // PIDs often come at a fixed stride, which Fibonacci hashing spreads evenly.
  return Math.floor(((Math.imul(pid, 0x9e3779b1) >>> 0) / 2 ** 32) * part.count) === part.index;
}
