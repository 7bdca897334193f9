import type { Input, Value } from "#protocol/board/procedures";
import { foldName } from "#protocol/board/rows";
import type { Json, JsonObject } from "#protocol/json";
import type { AbortOptions, PastOptions } from "./api.ts";
import { type FeedEvent, ignoringAbort, type WatchOptions, watch } from "./feed.ts";
import type { BoardLink } from "./link.ts";

export interface QueryOptions extends AbortOptions, PastOptions {
  /** An array for `?` and `$1`, or an object for `$name`. */
  params?: Json[] | JsonObject;
  /** Entities for tokens, where `{{token}}` is not to name the entity `token`. */
  tables?: Record<string, string>;
}

export type QueryResult<Result> = Omit<Value<"query.execute">, "rows"> & { rows: Result[] };
export type LiveQueryOptions = Omit<QueryOptions, "at"> & Omit<WatchOptions, "after">;

/** Braces in a string or a comment are listed too. That is harmless, as the node leaves them as text. */
export function queryInput(sql: string, { params, tables = {}, at }: QueryOptions): Input<"query.execute"> {
  const entities = new Map(Object.entries(tables));
  for (const [written] of sql.matchAll(/(?<=\{\{)[^{}\p{Cc}]{1,256}(?=\}\})/gu)) {
    const token = entities.has(written) ? written : written.trim();
    if (token !== "" && !entities.has(token)) entities.set(token, token);
  }
  return { sql, params, at, tables: Array.from(entities, ([token, entity]) => ({ token, entity })) };
}

/**
 * Yields the result now, and again whenever a change may have altered it. Each result is a whole query at
 * one watermark, so a resync costs one more query, and a slow consumer skips to the latest state.
 */
export async function* liveQuery(
  link: BoardLink,
  sql: string,
  options: LiveQueryOptions,
): AsyncGenerator<Value<"query.execute">> {
  const input = queryInput(sql, options);
  const run = (): Promise<Value<"query.execute"> | undefined> =>
    link.read("query.execute", input, options.signal).catch(ignoringAbort(options.signal));
  let result = await run();
  if (!result) return;
  // A node of the first release does not say what a query reads, but it takes only tokens.
  const read =
    result.entities.length > 0 ? result.entities : (input.tables ?? []).map(({ entity }) => entity);
  const entities = new Set(read.map(foldName));
  yield result;
  for await (const event of watch(link, { ...options, after: result.watermark })) {
    if (!mayAlter(event, entities, result.watermark)) continue;
    result = await run();
    if (!result) return;
    yield result;
  }
}

/** `entities` are folded, since a plain name also matches an entity that is first written in another case. */
function mayAlter(event: FeedEvent, entities: Set<string>, watermark: number): boolean {
  if (event.kind === "resync") return true;
  if (event.seq <= watermark) return false;
  const steps: object[] = "steps" in event.payload ? event.payload.steps : [event.payload];
  // A later release may have changes that name no entity, or whose effects reach others.
  return steps.some(
    (step) => !("entity" in step) || "to" in step || entities.has(foldName(String(step.entity))),
  );
}
