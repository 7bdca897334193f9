import type { Task } from "#protocol/task";
import { action, type Proposal } from "#protocol/transit/authorization";
import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Variant } from "#protocol/transit/values";
import type { Arguments, Invocation } from "../invocation.ts";
import { pad, take } from "../keys.ts";
import { endedProposals, proposals, stagedProposals } from "../tables.ts";
import { done, isRejection, type RealmTransaction, realmOf, reject, required } from "../transaction.ts";
import { findPrincipal, rightsOf } from "./credentials.ts";
import { applyChanges, type Edit } from "./policy.ts";

type AuthorizationCommand = Arguments<"authorization">;

export function* decideAuthorization(
  call: Invocation,
  command: AuthorizationCommand,
  isValidKey: Edit["isValidKey"],
): Task<Result> {
  const { tx } = call;
  if ("stage" in command) return yield* stage(call, command.stage, isValidKey);
  if ("publish" in command) return yield* publish(tx, command.publish.id, isValidKey);
  const proposal = tx.get(proposals, command.abandon.id);
  if (proposal?.status !== "staged") return reject("ProposalNotFound");
  end(tx, { ...proposal, status: "abandoned" });
  return done;
}

function* stage(
  { tx, caller }: Invocation,
  { id, revision, changes }: Variant<AuthorizationCommand, "stage">,
  isValidKey: Edit["isValidKey"],
): Task<Result> {
  if (tx.get(proposals, id)) return reject("ProposalExists");
  if (revision !== realmOf(tx).policyRevision) return reject("StalePolicy");
  const rollBack = tx.savepoint();
  const rehearsed = yield* applyChanges({ tx, author: caller.rights, isValidKey }, changes);
  rollBack();
  if (isRejection(rehearsed)) return rehearsed;
  makeRoomForProposal(tx);
  const author = caller.principal.id;
  tx.set(proposals, id, {
    id,
    author,
    revision,
    changes,
    status: "staged",
    position: tx.position,
    enrolled: [],
  });
  tx.set(stagedProposals, id, true);
  return done;
}

/** Proposals that were left staged must never stand in the way of a revocation, so the oldest gives way. */
function makeRoomForProposal(tx: RealmTransaction): void {
  if (tx.size(stagedProposals) < realmLimits.stagedProposalsMax) return;
  const staged = [...tx.entries(stagedProposals)].map(([id]) => required(tx, proposals, id));
  const oldest = staged.reduce((a, b) => (b.position < a.position ? b : a));
  end(tx, { ...oldest, status: "abandoned" });
}

function* publish(tx: RealmTransaction, id: string, isValidKey: Edit["isValidKey"]): Task<Result> {
  const proposal = tx.get(proposals, id);
  if (!proposal || proposal.status === "published") return reject("ProposalNotFound");
  if (proposal.revision !== realmOf(tx).policyRevision) return reject("StalePolicy");
  if (proposal.status === "abandoned") return reject("ProposalNotFound");
  const author = rightsOf(tx, findPrincipal(tx, proposal.author));
  if ((author.realm & action.admin) === 0) return reject("RightsExceeded");
  const applied = yield* applyChanges({ tx, author, isValidKey }, proposal.changes);
  if (isRejection(applied)) return applied;
  tx.updateRealm({ policyRevision: proposal.revision + 1 });
  end(tx, { ...proposal, status: "published", enrolled: applied.enrolled });
  // The others were staged against the revision that has just passed, so none of them can be published.
  for (const [other] of [...tx.entries(stagedProposals)]) {
    end(tx, { ...required(tx, proposals, other), status: "abandoned" });
  }
  tx.wakeAll();
  return applied.enrolled.length > 0 ? { enrolled: { principals: applied.enrolled } } : done;
}

function end(tx: RealmTransaction, proposal: Proposal): void {
  tx.set(proposals, proposal.id, { ...proposal, position: tx.lastPosition });
  tx.delete(stagedProposals, proposal.id);
  tx.set(endedProposals, pad(tx.position) + proposal.id, proposal.id);
  const excess = tx.size(endedProposals) - realmLimits.proposalsKept;
  for (const [key, id] of take(tx.entries(endedProposals), excess)) {
    tx.delete(endedProposals, key);
    tx.delete(proposals, id);
  }
}
