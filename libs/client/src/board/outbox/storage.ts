/** Keeps one text for each name, where every tab of an application can reach it. */
export interface OutboxStorage {
  read(name: string): Promise<string | undefined>;
  /**
   * Replaces the text with what `change` makes of it, with no other update in between. It resolves only once that is
   * durable, and rejects only if nothing was stored. It may call `change` more than once.
   */
  update(name: string, change: (text: string | undefined) => string): Promise<void>;
  /** Calls `onChange` after updates, until the function that it returns is called. */
  watch(name: string, onChange: () => void): () => void;
}

/** It lasts as long as the program. Outboxes that are given the same one act as tabs do. */
export function memoryStorage(): OutboxStorage {
  const texts = new Map<string, string>();
  const watchers = new Set<{ name: string; onChange(): void }>();
  return {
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
  };
}
