// A restore in place keeps today's policies, and undoes renames. Each policy must go on guarding the rows and the
// columns that it guards today, or its names could come to stand for others.
import { type Names, withNames } from "#protocol/board/policy";
import { quote, Rejection } from "#protocol/board/rejection";
import type { Task } from "#protocol/task";
import type { Write } from "#state/transaction";
import { columnOriginsOf, type Entity, entities, originOf, policies } from "../tables.ts";
import type { Workspace } from "../workspace.ts";

/** Each is a name and its origin. Of those that share an origin, the first is the one that has been renamed. */
type Named = [name: string, origin: string][];

/** From today's names to the restored ones. */
class Renames {
  readonly #then = new Map<string, string>();
  /** The reverse. */
  readonly #today = new Map<string, string>();

  constructor(today: Named, then: Named) {
    const byOrigin = new Map(then.toReversed().map(([name, origin]) => [origin, name]));
    for (const [name, origin] of today) {
      const earlier = byOrigin.get(origin);
      if (earlier === undefined || this.#today.has(earlier)) continue;
      this.#then.set(name, earlier);
      this.#today.set(earlier, name);
    }
  }

  /** One that did not exist then keeps its name. Undefined if that goes back to another. */
  of(name: string): string | undefined {
    return this.#then.get(name) ?? (this.#today.has(name) ? undefined : name);
  }
}

/** The writes that give the policies the names of the `restored` entities. Throws a `Rejection`. */
export function* policiesRenamedFor(space: Workspace, restored: readonly Entity[]): Task<Write[]> {
  const { base: state } = space;
  if (state.size(policies) === 0) return [];
  const today = new Map<string, Entity>();
  for (const [, entity] of state.entries(entities)) yield void today.set(entity.name, entity);
  const then = new Map(restored.map((entity) => [entity.name, entity]));
  const named = (all: Iterable<Entity>): Named => [...all].map((each) => [each.name, originOf(each)]);
  const entityNames = new Renames(named(today.values()), named(restored));
  const columnNames = new Map<string, Renames>();
  const columnsOf = (entity: string): Renames => {
    const pair = [today.get(entity), then.get(entityNames.of(entity) ?? "")];
    const [own = [], earlier = []] = pair.map((each) => each && columnOriginsOf(each));
    const renames = new Renames(own, earlier);
    columnNames.set(entity, renames);
    return renames;
  };

  const removed: Write[] = [];
  const written: Write[] = [];
  for (const [owner, policy] of state.entries(policies)) {
    // An earlier restore took its entity away, so no step can change it.
    if (!today.has(owner)) {
      if (entityNames.of(owner) === undefined) removed.push([policies.name, owner]);
      continue;
    }
    let isRenamed = false;
    const checked = (name: string, earlier: string | undefined): string => {
      if (earlier === undefined) throw nameTaken(owner, name);
      isRenamed ||= earlier !== name;
      return earlier;
    };
    const names: Names = {
      entity: (name) => checked(name, entityNames.of(name)),
      column: (of, name) => checked(name, (columnNames.get(of) ?? columnsOf(of)).of(name)),
    };
    const renamed = withNames(policy, owner, names);
    const to = names.entity(owner);
    yield;
    if (!isRenamed) continue;
    space.charge(JSON.stringify(renamed).length);
    if (to !== owner) removed.push([policies.name, owner]);
    written.push([policies.name, to, renamed]);
  }
  const taken = new Set(written.map(([, name]) => name));
  return [...removed.filter(([, name]) => !taken.has(name)), ...written];
}

function nameTaken(policy: string, name: string): Rejection {
  const message = `the policy of ${quote(policy)} names ${quote(name)}, which was then the name of something else; change or remove that policy first`;
  return new Rejection("NameConflict", message, { policy, name });
}
