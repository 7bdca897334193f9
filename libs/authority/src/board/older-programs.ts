// An entity that does not exist reads as empty, and an insert creates it. A program with a schema names only entities
// that its migrations made, so on a board that has had later ones, such an entity has been renamed or dropped.
import { type Failure, failure } from "#protocol/board/errors";
import { quote } from "#protocol/board/rejection";
import { foldName } from "#protocol/board/rows";
import type { Where } from "#protocol/board/where";
import type { State } from "#state/state";
import { entities, policies, schemaFactsOf } from "./tables.ts";
import type { User } from "./workspace.ts";

/** What a read or a step names. */
interface Target {
  entity: string;
  where?: Where | undefined;
}

/**
 * Fails if the board is past the request's `schemaVersion`, and lacks an entity that the request names. To a user, one
 * with no policy is lacking, or the answer would tell which hidden entities exist.
 */
export function entityGone(
  state: State,
  asked: number | undefined,
  targets: Target[],
  user: User | undefined,
): Failure | undefined {
  if (!asked) return undefined;
  const { version } = schemaFactsOf(state);
  if (version <= asked) return undefined;
  const named = new Set<string>();
  for (const { entity, where } of targets) addSubqueries(named.add(entity), where);
  const entity = [...named].find(
    (name) => (user && !state.get(policies, name)) || state.get(entities, foldName(name)) === undefined,
  );
  if (entity === undefined) return undefined;
  const message = `there is no entity ${quote(entity)} at schema version ${version}; the request is for version ${asked}`;
  return failure("UnknownColumn", message, { entity, version });
}

function addSubqueries(named: Set<string>, { $and = [], $or = [], $not, $exists }: Where = {}): void {
  if ($exists) addSubqueries(named.add($exists.entity), $exists.where);
  if ($not) addSubqueries(named, $not);
  for (const part of [...$and, ...$or]) addSubqueries(named, part);
}
