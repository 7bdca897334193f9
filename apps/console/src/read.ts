import { useQuery } from "@tanstack/react-query";
import { useRef } from "react";
import { ReadError, RealmError } from "#client/index";

export interface Read<Value> {
  /** Undefined until the first answer, and once the credentials are turned down. */
  data: Value | undefined;
  error: Error | null;
  isFetching: boolean;
  reload(): void;
}

export const pollMs = 2000;

const realmOutages = ["Unreachable", "AuthorityUnavailable", "Overloaded"];

export function isDenial(error: unknown): boolean {
  if (error instanceof ReadError) return error._tag === "Unauthenticated" || error._tag === "Forbidden";
  return error instanceof RealmError && error.code === "AccessDenied";
}

/** An error that may pass by itself. Any other is the same however often it is asked. */
export function isOutage(error: unknown): boolean {
  if (error instanceof ReadError) return error._tag === "NodeUnavailable" || error._tag === "Overloaded";
  if (error instanceof RealmError) return realmOutages.includes(error.code);
  return error instanceof DOMException && error.name === "TimeoutError";
}

/** Reads now, and again every `everyMs` while the tab is in view and `isStale` holds. */
export function useRead<Value>(
  key: readonly unknown[],
  read: (signal: AbortSignal) => Promise<Value>,
  { everyMs = pollMs, isStale }: { everyMs?: number; isStale?: (data: Value) => boolean } = {},
): Read<Value> {
  const { data, error, isFetching, refetch } = useQuery({
    queryKey: key,
    queryFn: ({ signal }) => read(signal),
    refetchOnWindowFocus: !isStale,
    refetchInterval: ({ state }) => {
      if (!isStale || isOutage(state.error)) return everyMs;
      return !state.error && state.data !== undefined && isStale(state.data) ? everyMs : false;
    },
  });
  // A read that is tried again forgets its error meanwhile, and the page would flicker.
  const last = useRef<{ key: string; error: Error | null }>({ key: "", error: null });
  const name = JSON.stringify(key);
  if (!isFetching || last.current.key !== name) last.current = { key: name, error };
  const shown = error ?? last.current.error;
  return { data: isDenial(shown) ? undefined : data, error: shown, isFetching, reload: () => void refetch() };
}

/** The first `count` items, and whether there are more. */
export async function firstOf<Item>(
  all: AsyncIterable<Item>,
  count: number,
): Promise<{ items: Item[]; hasMore: boolean }> {
  const items: Item[] = [];
  for await (const item of all) {
    if (items.length === count) return { items, hasMore: true };
    items.push(item);
  }
  return { items, hasMore: false };
}
