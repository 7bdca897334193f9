import { useSyncExternalStore } from "react";
import type { z } from "zod";

/** A value that outlives the views that show it. */
export class Store<Value> {
  readonly #listeners = new Set<() => void>();
  #value: Value;

  constructor(value: Value) {
    this.#value = value;
  }

  readonly get = (): Value => this.#value;

  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  set(value: Value): void {
    this.#value = value;
    for (const listener of this.#listeners) listener();
  }
}

export function useStore<Value>(store: Store<Value>): Value {
  return useSyncExternalStore(store.subscribe, store.get);
}

/** What `keepInTab` stored, if it is there and has this shape. */
export function keptInTab<Value>(name: string, shape: z.ZodType<Value>): Value | undefined {
  try {
    return shape.parse(JSON.parse(sessionStorage.getItem(`lakefront.${name}`) ?? ""));
  } catch {
    return undefined;
  }
}

/** Lasts through a reload, until the tab is closed. Undefined removes it. */
export function keepInTab(name: string, value: unknown): void {
  try {
    if (value === undefined) sessionStorage.removeItem(`lakefront.${name}`);
    else sessionStorage.setItem(`lakefront.${name}`, JSON.stringify(value));
  } catch {
    // Storage is full or turned off, and the page goes on from its memory.
  }
}
