import { allActions, allResourceActions, type Grant, type Role } from "#protocol/transit/authorization";
import type { Tables } from "#state/state";
import { part, slotOf } from "../keys.ts";
import { type Place, processes, roles } from "../tables.ts";
import { PrefixGrants } from "./prefix-grants.ts";

/** All the grants that reach a principal or a role, by scope, so that no check has to go through them. */
export interface Rights {
  realm: number;
  pids: Map<number, number>;
  kinds: Map<string, PrefixGrants>;
  /** The actions that are held on any process at all. */
  anywhere: number;
  resourceNames: Map<string, number>;
  resourcePrefixes: PrefixGrants;
  anyResource: number;
  /** The roles, and the entries of theirs, that were read to make this. */
  entries: number;
}

/** What a session keeps of its parent's rights. */
export interface Masks {
  actions: number;
  resourceActions: number;
}
const unmasked: Masks = { actions: allActions, resourceActions: allResourceActions };

export const rootRole: Role = {
  role: "root",
  roles: [],
  grants: [
    { processes: { actions: allActions, scope: { realm: {} } } },
    { resources: { actions: allResourceActions, scope: { prefix: "" } } },
  ],
};

/** What a role counts towards `roleEntriesMax`. */
export function entriesOf({ roles: held, grants }: Role): number {
  const scopesOf = (grant: Grant): number =>
    "processes" in grant && "pids" in grant.processes.scope ? grant.processes.scope.pids.length : 1;
  return grants.reduce((entries, grant) => entries + scopesOf(grant), held.length);
}

/** These roles and all that they hold, directly or not. */
export function reachableRoles(state: Tables, held: readonly string[]): Role[] {
  const names = new Set(held);
  const reached: Role[] = [];
  for (const name of names) {
    const role = state.get(roles, name);
    if (!role) continue;
    reached.push(role);
    for (const inner of role.roles) names.add(inner);
  }
  return reached;
}

export function rightsOfRoles(state: Tables, held: readonly string[]): Rights {
  return rightsFrom(reachableRoles(state, held));
}

export function rightsFrom(reached: readonly Role[], masks = unmasked): Rights {
  const rights: Rights = {
    realm: 0,
    pids: new Map(),
    kinds: new Map(),
    anywhere: 0,
    resourceNames: new Map(),
    resourcePrefixes: new PrefixGrants(),
    anyResource: 0,
    entries: reached.length,
  };
  for (const role of reached) {
    rights.entries += entriesOf(role);
    for (const grant of role.grants) addGrant(rights, grant, masks);
  }
  return rights;
}

function addGrant(rights: Rights, grant: Grant, masks: Masks): void {
  if ("resources" in grant) {
    const { scope } = grant.resources;
    const actions = grant.resources.actions & masks.resourceActions;
    rights.anyResource |= actions;
    if ("name" in scope) addActions(rights.resourceNames, scope.name, actions);
    else addActions(rights.resourcePrefixes.granted, scope.prefix, actions);
    return;
  }
  const { scope } = grant.processes;
  const actions = grant.processes.actions & masks.actions;
  rights.anywhere |= actions;
  if ("realm" in scope) {
    rights.realm |= actions;
  } else if ("pids" in scope) {
    for (const pid of scope.pids) addActions(rights.pids, pid, actions);
  } else {
    const ofKind = rights.kinds.get(scope.kind.kind) ?? new PrefixGrants();
    rights.kinds.set(scope.kind.kind, ofKind);
    addActions(ofKind.granted, scope.kind.prefix, actions);
  }
}

function addActions<Scope>(granted: Map<Scope, number>, scope: Scope, actions: number): void {
  granted.set(scope, (granted.get(scope) ?? 0) | actions);
}

export function actionsOn({ realm, pids, kinds }: Rights, { pid, kind, key }: Place): number {
  const onPid = pid === null ? 0 : (pids.get(pid) ?? 0);
  return realm | onPid | (kinds.get(kind)?.actionsOn(key ?? "") ?? 0);
}

/**
 * Whether any of the actions in `mask` is held on a place. For one that does not exist, any scope will do: the
 * caller is then told that it is gone, and a repeated command still finds its receipt.
 */
export function may(rights: Rights, mask: number, place: Place | undefined): boolean {
  return ((place ? actionsOn(rights, place) : rights.anywhere) & mask) !== 0;
}

export function actionsOnResource({ resourceNames, resourcePrefixes }: Rights, name: string): number {
  return (resourceNames.get(name) ?? 0) | resourcePrefixes.actionsOn(name);
}

export function mayUse(rights: Rights, mask: number, resource: string): boolean {
  return (actionsOnResource(rights, resource) & mask) !== 0;
}

/** Whether `held` includes all of `wanted`, on every process that its scopes cover or ever will. */
export function covers(state: Tables, held: Rights, wanted: Rights): boolean {
  const holds = <Scope>(granted: Map<Scope, number>, heldOn: (scope: Scope) => number): boolean => {
    for (const [scope, actions] of granted) if (actions & ~heldOn(scope)) return false;
    return true;
  };
  const coversProcesses = (): boolean =>
    (wanted.realm & ~held.realm) === 0 &&
    holds(wanted.pids, (pid) => actionsOn(held, state.get(processes, pid) ?? { pid, kind: "", key: null })) &&
    [...wanted.kinds].every(([kind, { granted }]) =>
      holds(granted, (key) => actionsOn(held, { pid: null, kind, key })),
    );
  return (
    ((wanted.anywhere & ~held.realm) === 0 || coversProcesses()) &&
    holds(wanted.resourceNames, (name) => actionsOnResource(held, name)) &&
    holds(wanted.resourcePrefixes.granted, (prefix) => held.resourcePrefixes.actionsOn(prefix))
  );
}

export function scopesWith<Scope>(granted: ReadonlyMap<Scope, number>, mask: number): Scope[] {
  const scopes: Scope[] = [];
  for (const [scope, actions] of granted) if (actions & mask) scopes.push(scope);
  return scopes;
}

/**
 * Prefixes of the slots in which the action may be held, among these kinds or, if none is named, among all. A slot
 * can have other holders, so check each row.
 */
export function slotsInScope(
  state: Tables,
  rights: Rights,
  mask: number,
  kinds: readonly string[] = [],
): string[] {
  if (rights.realm & mask) return kinds.length > 0 ? kinds.map(part) : [""];
  const named = new Set(kinds);
  const isWanted = (kind: string): boolean => named.size === 0 || named.has(kind);
  const slots: string[] = [];
  for (const [kind, { granted }] of rights.kinds) {
    if (isWanted(kind)) for (const prefix of scopesWith(granted, mask)) slots.push(part(kind) + prefix);
  }
  for (const pid of scopesWith(rights.pids, mask)) {
    const process = state.get(processes, pid);
    if (process && isWanted(process.kind)) slots.push(slotOf(process));
  }
  return slots;
}
