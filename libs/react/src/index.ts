import {
  createContext,
  createElement,
  type ReactNode,
  useCallback,
  useContext,
  useMemo,
  useSyncExternalStore,
} from "react";
import type { ColumnOf, Selection } from "#client/board/row-types";
import type { EntityName, SubqueryOf } from "#client/board/schema/typed-rows";
import type {
  FindInput,
  Outbox,
  OutboxEntity,
  OutboxStatus,
  Row,
  RowOf,
  Schema,
  TypedOutbox,
  TypedOutboxEntity,
} from "#client/index";
import { keyOf, type LiveState, loading, Queries } from "./queries.ts";

export type { LiveState };

/** To type the hooks, declare `schema: typeof schema` in this interface. */
// biome-ignore lint/suspicious/noEmptyInterface: an application adds to it.
export interface Register {}

type Registered = Register extends { schema: infer S extends Schema } ? S : never;
type Either<Typed, Untyped> = [Registered] extends [never] ? Untyped : Typed;
type Name = Either<EntityName<Registered>, string>;
type AppOutbox = Either<TypedOutbox<Registered>, Outbox>;
type RowIn<Of> = Either<RowOf<Registered, Of & EntityName<Registered>>, Row>;
type EntityIn<Of> = Either<TypedOutboxEntity<Registered, Of & EntityName<Registered>>, OutboxEntity>;

const context = createContext<Queries | undefined>(undefined);

export interface ProviderProps {
  /** Whoever made it closes it. */
  outbox: AppOutbox;
  children?: ReactNode;
}

export function LakefrontProvider({ outbox, children }: ProviderProps): ReactNode {
  const value = useMemo(() => new Queries(outbox as unknown as Outbox), [outbox]);
  return createElement(context.Provider, { value }, children);
}

function useQueries(): Queries {
  const queries = useContext(context);
  if (queries) return queries;
  throw new TypeError("Lakefront's hooks need a <LakefrontProvider> above them");
}

/** The rows that `find` would give, kept current, with the outbox's writes. With `null`, it asks for nothing yet. */
export function useLive<Of extends Name, Selected extends ColumnOf<RowIn<Of>> = ColumnOf<RowIn<Of>>>(
  entity: Of,
  input?: FindInput<RowIn<Of>, Selected, SubqueryOf<Registered>> | null,
): LiveState<Selection<RowIn<Of>, Selected>>;
export function useLive(entity: string, input: object | null = {}): LiveState<unknown> {
  const queries = useQueries();
  const key = input === null ? "" : keyOf(entity, input);
  // The key stands for the entity and the input.
  const subscribe = useCallback(
    (listener: () => void) => (input === null ? () => {} : queries.subscribe(key, entity, input, listener)),
    [queries, key],
  );
  return useSyncExternalStore(
    subscribe,
    () => queries.state(key),
    () => loading,
  );
}

/** An entity's writes or, with no name, the outbox itself. It is the same object at each render, and causes none. */
export function useWrite(): AppOutbox;
export function useWrite<Of extends Name>(entity: Of): Omit<EntityIn<Of>, "live">;
export function useWrite(entity?: string): unknown {
  const { outbox } = useQueries();
  return useMemo(() => (entity === undefined ? outbox : outbox.entity(entity)), [outbox, entity]);
}

const idle: OutboxStatus = { pending: [], failed: [] };

/** The writes that wait and those that have failed, in any tab. */
export function useOutboxStatus(): OutboxStatus {
  const { outbox } = useQueries();
  const subscribe = useCallback((listener: () => void) => outbox.subscribe(listener), [outbox]);
  return useSyncExternalStore(
    subscribe,
    () => outbox.status,
    () => idle,
  );
}
