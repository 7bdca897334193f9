import type { BoardLink } from "../link.ts";
import { Outbox, type OutboxOptions } from "./outbox.ts";
import type { TextStore } from "./queue.ts";

export interface OutboxStorage extends TextStore {
  /** For `board.outbox`. The outbox's code comes with its storage, so that a page which has none leaves it out. */
  openOutbox(link: BoardLink, options: OutboxOptions): Outbox;
}

/** Lets outboxes be kept in a place of your own. */
export function defineStorage(store: TextStore): OutboxStorage {
  if (![store?.read, store?.update, store?.watch].every((method) => typeof method === "function"))
    throw new TypeError("defineStorage: expected an object with the methods read, update and watch");
  return {
    read: (name) => store.read(name),
    update: (name, change) => store.update(name, change),
    watch: (name, onChange) => store.watch(name, onChange),
    openOutbox(link, options) {
      return new Outbox(link, this, options);
    },
  };
}

/** It lasts as long as the program. Outboxes that are given the same one act as tabs do. */
export function memoryStorage(): OutboxStorage {
  const texts = new Map<string, string>();
  const watchers = new Set<{ name: string; onChange(): void }>();
  return defineStorage({
    read: async (name) => texts.get(name),
    async update(name, change) {
      const before = texts.get(name);
      const after = change(before);
      if (after === before) return;
      texts.set(name, after);
      for (const watcher of watchers) if (watcher.name === name) watcher.onChange();
    },
    watch(name, onChange) {
      const watcher = { name, onChange };
      watchers.add(watcher);
      return () => watchers.delete(watcher);
    },
  });
}
