import type { Task } from "#protocol/task";
import { ownRole, type PolicyChange, type Role } from "#protocol/transit/authorization";
import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import { type Deadline, untag, type Variant } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import { resolveLifetime } from "../schedule.ts";
import { type BoundKey, type Principal, principalNames, roleHolders, roles } from "../tables.ts";
import { done, isRejection, type RealmTransaction, type Rejection, reject } from "../transaction.ts";
import { findPrincipal, rightsOf, rootId } from "./credentials.ts";
import { addPrincipal, removePrincipal, savePrincipal } from "./principals.ts";
import { covers, entriesOf, type Rights, reachableRoles, rightsOfRoles } from "./rights.ts";

export interface Edit {
  tx: RealmTransaction;
  /** The author's rights before the first change. */
  author: Rights;
  isValidKey(publicKey: string): boolean;
}

/** Applies changes in order. After a rejection, the caller must undo those before it. */
export function* applyChanges(
  edit: Edit,
  changes: readonly PolicyChange[],
): Task<{ enrolled: number[] } | Rejection> {
  const entriesBefore = changes.some((change) => "define_role" in change) ? roleEntries(edit.tx) : undefined;
  const enrolled: number[] = [];
  for (const change of changes) {
    yield;
    const result = applyChange(edit, change);
    if (isRejection(result)) return result;
    if ("enrolled" in result) enrolled.push(...result.enrolled.principals);
  }
  // A realm that is past the limit may still change its roles, as long as they do not grow.
  if (
    entriesBefore !== undefined &&
    roleEntries(edit.tx) > Math.max(entriesBefore, realmLimits.roleEntriesMax)
  )
    return reject("LimitExceeded");
  const rootKeys = findPrincipal(edit.tx, rootId)?.keys ?? [];
  return rootKeys.some(({ expiresAt }) => expiresAt === null) ? { enrolled } : reject("LastRootKey");
}

function roleEntries(state: Tables): number {
  let entries = 0;
  for (const [, role] of state.entries(roles)) entries += entriesOf(role);
  return entries;
}

function applyChange(edit: Edit, change: PolicyChange): Result {
  const { tx } = edit;
  const { tag, body } = untag(change);
  switch (tag) {
    case "enroll":
      return enroll(edit, body);
    case "define_role":
      return defineRole(edit, body);
    case "remove_role":
      return removeRole(edit, body.role);
    case "set_clock":
      // This is also how an operator disowns a time that a wrong clock recorded.
      tx.updateRealm({ clockErrorMsMax: body.error_ms_max, timeFloor: 0 });
      return done;
    case "set_maintenance":
      tx.updateRealm({ maintenance: body.enabled });
      return done;
  }
  const principal = findPrincipal(tx, body.principal);
  if (!principal || principal.removed) return reject("PrincipalNotFound");
  if (principal.session && tag !== "remove_principal") return reject("PrincipalNotFound");
  if (!covers(tx, edit.author, rightsOf(tx, principal))) return reject("RightsExceeded");
  switch (tag) {
    case "remove_principal":
      moveHolder(tx, principal.roles, []);
      removePrincipal(tx, principal);
      return done;
    case "bind_key":
      return bindKey(edit, principal, body);
    case "unbind_key":
      savePrincipal(tx, { ...principal, keys: principal.keys.filter(({ key }) => key !== body.key) });
      return done;
    case "assign":
      return holdRoles(edit, principal, [...principal.roles, body.role]);
    case "unassign":
      return holdRoles(
        edit,
        principal,
        principal.roles.filter((role) => role !== body.role),
      );
  }
}

function newKey(
  edit: Edit,
  { key, expires }: { key: string; expires: Deadline | null },
): BoundKey | Rejection {
  if (!edit.isValidKey(key)) return reject("InvalidKey");
  const end = resolveLifetime(edit.tx, expires);
  return isRejection(end) ? end : { key, expiresAt: end.at, boundAt: edit.tx.position };
}

function enroll(edit: Edit, terms: Variant<PolicyChange, "enroll">): Result {
  const { tx } = edit;
  if (tx.get(principalNames, terms.name) !== undefined) return reject("PrincipalExists");
  const key = newKey(edit, terms);
  if (isRejection(key)) return key;
  const principal = { id: tx.newId(), name: terms.name, keys: [key], roles: [], session: null };
  addPrincipal(tx, principal);
  const held = holdRoles(edit, { ...principal, removed: false }, terms.roles);
  return isRejection(held) ? held : { enrolled: { principals: [principal.id] } };
}

/** Binding a key again changes its lifetime and keeps its sessions. */
function bindKey(edit: Edit, principal: Principal, terms: Variant<PolicyChange, "bind_key">): Result {
  const bound = newKey(edit, terms);
  if (isRejection(bound)) return bound;
  const others = principal.keys.filter(({ key }) => key !== bound.key);
  if (others.length >= realmLimits.principalKeysMax) return reject("LimitExceeded");
  const { boundAt } = principal.keys.find(({ key }) => key === bound.key) ?? bound;
  // The newest key is tried first, since it is the one that will be in use.
  savePrincipal(edit.tx, { ...principal, keys: [{ ...bound, boundAt }, ...others] });
  return done;
}

function holdRoles(edit: Edit, principal: Principal, names: readonly string[]): Result {
  const held = [...new Set(names)];
  if (held.length > realmLimits.principalRolesMax) return reject("LimitExceeded");
  if (held.some((name) => isPersonal(name) && name !== ownRole(principal.name ?? "")))
    return reject("RoleIsPersonal");
  const refusal = checkRoles(edit, held);
  if (refusal) return refusal;
  moveHolder(edit.tx, principal.roles, held);
  savePrincipal(edit.tx, { ...principal, roles: held });
  return done;
}

function isPersonal(role: string): boolean {
  return role.startsWith(ownRole(""));
}

/** The roles must exist, and the author must hold all that they give. */
function checkRoles({ tx, author }: Edit, names: readonly string[]): Rejection | undefined {
  if (names.some((name) => !tx.get(roles, name))) return reject("RoleNotFound");
  return covers(tx, author, rightsOfRoles(tx, names)) ? undefined : reject("RightsExceeded");
}

function moveHolder(tx: RealmTransaction, from: readonly string[], to: readonly string[]): void {
  for (const role of from) tx.count(roleHolders, role, -1);
  for (const role of to) tx.count(roleHolders, role, 1);
}

function defineRole(edit: Edit, role: Role): Result {
  const { tx } = edit;
  const old = tx.get(roles, role.role);
  if (!old && tx.size(roles) >= realmLimits.rolesMax) return reject("LimitExceeded");
  if (role.roles.some(isPersonal)) return reject("RoleIsPersonal");
  const holdsIt = ({ roles: held }: Role): boolean => held.includes(role.role);
  if (holdsIt(role) || reachableRoles(tx, role.roles).some(holdsIt)) return reject("RoleCycle");
  const refusal = checkRoles(edit, old ? [role.role, ...role.roles] : role.roles);
  if (refusal) return refusal;
  moveHolder(tx, old?.roles ?? [], role.roles);
  tx.set(roles, role.role, role);
  return checkRoles(edit, [role.role]) ?? done;
}

function removeRole(edit: Edit, name: string): Result {
  const { tx } = edit;
  const refusal = checkRoles(edit, [name]);
  if (refusal) return refusal;
  if (tx.get(roleHolders, name)) return reject("RoleInUse");
  moveHolder(tx, tx.get(roles, name)?.roles ?? [], []);
  tx.delete(roles, name);
  return done;
}
