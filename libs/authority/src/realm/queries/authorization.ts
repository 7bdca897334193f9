import { action, type PrincipalInfo } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import type { Page, Variant } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import type { Table } from "#state/table";
import { findPrincipal, isRevoked, rightsOf } from "../access/credentials.ts";
import { actionsOn, actionsOnResource, covers, type Rights, rightsOfRoles } from "../access/rights.ts";
import { findOutcome, lastSequence } from "../access/sequences.ts";
import { pad } from "../keys.ts";
import { placeOf } from "../processes/directory.ts";
import { type Principal, principalNames, principals, proposals, roles, sessions } from "../tables.ts";
import { realmOf, reject } from "../transaction.ts";
import { type Paging, scan } from "./pages.ts";
import type { Found, Reading, Selector } from "./reading.ts";

type AuthorizationSelector = Selector<"authorization">;

function isAdministrator({ rights }: Reading): boolean {
  return (rights.realm & action.admin) !== 0;
}

export function readOutcome(reading: Reading, selector: Selector<"outcome">): Found<"outcome"> {
  const { state, principal: self } = reading;
  const id = selector.principal ?? self.id;
  const own = id === self.id || findPrincipal(state, id)?.session?.parent === self.id;
  if (!own && !isAdministrator(reading)) return reject("AccessDenied");
  const outcome = findOutcome(state, id, selector.sequence);
  if (outcome === "forgotten") return reject("HistoryReclaimed");
  return { body: { outcome: outcome === "open" ? null : outcome } };
}

export function readAuthorization(reading: Reading, selector: AuthorizationSelector): Found<"authorization"> {
  const { state, rights } = reading;
  if ("identity" in selector) {
    const { policyRevision, clockErrorMsMax, maintenance } = realmOf(state);
    const principal = describePrincipal(state, reading.principal);
    const policy = { policy_revision: policyRevision, clock_error_ms_max: clockErrorMsMax, maintenance };
    return { body: { identity: { principal, ...policy } } };
  }
  if ("decision" in selector) return readDecision(reading, selector.decision);
  if ((rights.realm & (action.admin | action.publish)) === 0) return reject("AccessDenied");
  if ("principals" in selector) return { body: { principals: listPrincipals(reading, selector.principals) } };
  if ("proposals" in selector) {
    const page = oneOrPage(
      state,
      proposals,
      selector.proposals.id,
      selector.proposals,
      (proposal) => proposal,
    );
    return { body: { proposals: page } };
  }
  const { isCovered, isSpent } = coverageBy(reading);
  const page = oneOrPage(state, roles, selector.roles.role, { ...selector.roles, isSpent }, (role) =>
    isCovered(rightsOfRoles(state, [role.role])) ? role : undefined,
  );
  return { body: { roles: page } };
}

/** Each row of a list may reach every role, so a page ends once it has read as many entries as all can hold. */
function coverageBy({ state, rights }: Reading): { isCovered(wanted: Rights): boolean; isSpent(): boolean } {
  let entries = 0;
  return {
    isCovered(wanted) {
      entries += wanted.entries;
      return covers(state, rights, wanted);
    },
    isSpent: () => entries >= realmLimits.roleEntriesMax,
  };
}

function oneOrPage<V, Item>(
  state: Tables,
  table: Table<string, V>,
  key: string | null,
  paging: Paging,
  view: (row: V) => Item | undefined,
): Page<Item> {
  if (key === null) return scan(state, table, [""], paging, view);
  const row = state.get(table, key);
  const item = row === undefined ? undefined : view(row);
  return { items: item === undefined ? [] : [item], next: null };
}

function readDecision(
  reading: Reading,
  { principal, process, resource }: Variant<AuthorizationSelector, "decision">,
): Found<"authorization"> {
  const { state } = reading;
  const id = principal ?? reading.principal.id;
  if (id !== reading.principal.id && !isAdministrator(reading)) return reject("AccessDenied");
  const rights = rightsOf(state, findPrincipal(state, id));
  const place = process && placeOf(state, process);
  const decision = {
    actions: place ? actionsOn(rights, place) : rights.realm,
    resource_actions:
      resource === null ? rights.resourcePrefixes.actionsOn("") : actionsOnResource(rights, resource),
  };
  return { body: { decision } };
}

/** Lists named principals or, with `sessions_of`, one principal's sessions. */
function listPrincipals(
  reading: Reading,
  selector: Variant<AuthorizationSelector, "principals">,
): Page<PrincipalInfo> {
  const { state } = reading;
  const { isCovered, isSpent } = coverageBy(reading);
  const paging = { ...selector, isSpent };
  const view = (id: number): PrincipalInfo | undefined => {
    const principal = state.get(principals, pad(id));
    const shown = principal && !isRevoked(state, principal) && isCovered(rightsOf(state, principal));
    return shown ? describePrincipal(state, principal) : undefined;
  };
  if (selector.sessions_of === null) return oneOrPage(state, principalNames, selector.name, paging, view);
  return scan(state, sessions, [pad(selector.sessions_of)], paging, view);
}

function describePrincipal(state: Tables, { id, name, session, keys, roles }: Principal): PrincipalInfo {
  return {
    principal: id,
    name,
    parent: session?.parent ?? null,
    keys: keys.map(({ key, expiresAt }) => ({ key, expires_at: expiresAt })),
    roles,
    sequence: lastSequence(state, id),
  };
}
