import {
  allActions,
  allResourceActions,
  type Grant,
  type ProcessScope,
  type ResourceScope,
} from "#protocol/transit/authorization";
import type { State } from "../../state/state.ts";
import { part, slotOf } from "../keys.ts";
import { type Place, processes, roles } from "../tables.ts";

/** All the grants that reach a principal or a role. */
export interface Rights {
  processes: { actions: number; scope: ProcessScope }[];
  resources: { actions: number; scope: ResourceScope }[];
}

export const allRights: Rights = {
  processes: [{ actions: allActions, scope: { realm: {} } }],
  resources: [{ actions: allResourceActions, scope: { prefix: "" } }],
};

/** These roles and all that they hold, directly or not. */
export function reachableRoles(state: State, held: readonly string[]): Set<string> {
  const reached = new Set(held);
  for (const role of reached) for (const inner of state.get(roles, role)?.roles ?? []) reached.add(inner);
  return reached;
}

export function rightsOfRoles(state: State, held: readonly string[]): Rights {
  const grants: Grant[] = [...reachableRoles(state, held)].flatMap(
    (role) => state.get(roles, role)?.grants ?? [],
  );
  return {
    processes: grants.flatMap((grant) => ("processes" in grant ? grant.processes : [])),
    resources: grants.flatMap((grant) => ("resources" in grant ? grant.resources : [])),
  };
}

export function maskRights(rights: Rights, actions: number, resourceActions: number): Rights {
  return {
    processes: rights.processes.map((grant) => ({ ...grant, actions: grant.actions & actions })),
    resources: rights.resources.map((grant) => ({ ...grant, actions: grant.actions & resourceActions })),
  };
}

function actionsWhere<Scope>(
  grants: readonly { actions: number; scope: Scope }[],
  applies: (scope: Scope) => boolean,
): number {
  return grants.reduce((mask, { actions, scope }) => (applies(scope) ? mask | actions : mask), 0);
}

export function actionsOn(rights: Rights, { pid, kind, key }: Place): number {
  return actionsWhere(rights.processes, (scope) => {
    if ("pids" in scope) return pid !== null && scope.pids.includes(pid);
    return "realm" in scope || (scope.kind.kind === kind && (key ?? "").startsWith(scope.kind.prefix));
  });
}

export function actionsOnRealm(rights: Rights): number {
  return actionsWhere(rights.processes, (scope) => "realm" in scope);
}

function actionsAnywhere(rights: Rights): number {
  return actionsWhere(rights.processes, () => true);
}

/**
 * Whether any of the actions in `mask` is held on a place. For one that does not exist, any scope will do: the
 * caller is then told that it is gone, and a repeated command still finds its receipt.
 */
export function may(rights: Rights, mask: number, place: Place | undefined): boolean {
  return ((place ? actionsOn(rights, place) : actionsAnywhere(rights)) & mask) !== 0;
}

export function actionsOnResource(rights: Rights, name: string): number {
  return actionsWhere(rights.resources, (scope) =>
    "name" in scope ? scope.name === name : name.startsWith(scope.prefix),
  );
}

export function actionsOnResourcesWith(rights: Rights, prefix: string): number {
  return actionsWhere(rights.resources, (scope) => "prefix" in scope && prefix.startsWith(scope.prefix));
}

export function mayUse(rights: Rights, mask: number, resource: string): boolean {
  return (actionsOnResource(rights, resource) & mask) !== 0;
}

/** The actions that are held on every process that the scope covers, or ever will. */
function actionsThroughout(state: State, rights: Rights, scope: ProcessScope): number {
  if ("realm" in scope) return actionsOnRealm(rights);
  if ("kind" in scope) return actionsOn(rights, { pid: null, kind: scope.kind.kind, key: scope.kind.prefix });
  return scope.pids.reduce(
    (mask, pid) => mask & actionsOn(rights, state.get(processes, pid) ?? { pid, kind: "", key: null }),
    allActions,
  );
}

/** Whether `held` includes all of `wanted`. */
export function covers(state: State, held: Rights, wanted: Rights): boolean {
  const throughout = (scope: ResourceScope): number =>
    "name" in scope ? actionsOnResource(held, scope.name) : actionsOnResourcesWith(held, scope.prefix);
  return (
    wanted.processes.every(
      ({ actions, scope }) => (actions & ~actionsThroughout(state, held, scope)) === 0,
    ) && wanted.resources.every(({ actions, scope }) => (actions & ~throughout(scope)) === 0)
  );
}

/** Prefixes of the slots in which the action may be held. A slot can have other holders, so check each row. */
export function slotsInScope(state: State, rights: Rights, mask: number): string[] {
  return rights.processes.flatMap(({ actions, scope }) => {
    if ((actions & mask) === 0) return [];
    if ("realm" in scope) return "";
    if ("kind" in scope) return part(scope.kind.kind) + scope.kind.prefix;
    return scope.pids.flatMap((pid) => state.get(processes, pid) ?? []).map(slotOf);
  });
}
