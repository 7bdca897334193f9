import type { Outbox, ReadError, Stored } from "#client/index";

export interface LiveState<Found> {
  /** Through an outage it stays as it was. `failed` is final, and has no rows. */
  status: "loading" | "ready" | "failed";
  rows: readonly Found[];
  /** Of the last result. It is absent until there has been one. */
  watermark?: number | undefined;
  count?: number | undefined;
  cursor?: string | undefined;
  error?: ReadError | undefined;
}

type State = LiveState<Stored<{ id: string }>>;

export const loading: LiveState<never> = { status: "loading", rows: [] };

interface Running {
  state: State;
  listeners: Set<() => void>;
  stop: AbortController;
}

/** The live queries of one outbox. Components that ask for the same share one, which runs while any is mounted. */
export class Queries {
  readonly #running = new Map<string, Running>();

  constructor(readonly outbox: Outbox) {}

  state(key: string): State {
    return this.#running.get(key)?.state ?? loading;
  }

  subscribe(key: string, entity: string, input: object, listener: () => void): () => void {
    const query = this.#running.get(key) ?? this.#start(key, entity, input);
    query.listeners.add(listener);
    return () => {
      query.listeners.delete(listener);
      // React unmounts one component and mounts the next in one go, and the query should outlive that.
      queueMicrotask(() => {
        if (query.listeners.size > 0 || query.stop.signal.aborted) return;
        query.stop.abort();
        this.#running.delete(key);
      });
    };
  }

  #start(key: string, entity: string, input: object): Running {
    const query: Running = { state: loading, listeners: new Set(), stop: new AbortController() };
    this.#running.set(key, query);
    void this.#follow(query, entity, input);
    return query;
  }

  async #follow(query: Running, entity: string, input: object): Promise<void> {
    const set = (state: State): void => {
      query.state = state;
      for (const listener of query.listeners) listener();
    };
    try {
      const results = this.outbox.entity(entity).live({ ...input, signal: query.stop.signal });
      for await (const result of results) set({ status: "ready", ...result });
    } catch (error) {
      // The rows go, since the cause may be that the user can no longer read them.
      set({ status: "failed", rows: loading.rows, error: error as ReadError });
    }
  }
}

/** Equal for equal inputs. A condition that is undefined is a mistake, so it must not pass for one that is absent. */
export function keyOf(entity: string, input: object): string {
  return JSON.stringify([entity, input], (_, value) =>
    value === undefined || typeof value === "bigint" || Number.isNaN(value) ? { $: String(value) } : value,
  );
}
