import { lastSequence } from "#authority/realm/access/sequences";
import type { CommandReply } from "#authority/realm/context";
import { decideCommand } from "#authority/realm/decide";
import { isAheadOf } from "#authority/realm/mend";
import { needsOf } from "#authority/realm/needs";
import { isValidKey, nativeBlockDigest } from "#authority/realm/signatures";
import { conditions } from "#protocol/conditions";
import type { Task } from "#protocol/task";
import { descriptorsOf, splitBlocks } from "#protocol/transit/blocks";
import { type Invalid, requestDomain } from "#protocol/transit/canonical";
import { type ParsedCommand, parseCommandEnvelope } from "#protocol/transit/parse";
import { ifLoaded } from "#state/stored-table";
import type { Answer } from "../answer.ts";
import { timeAheadLastsMs } from "../clock.ts";
import { failedEarly, failure, refused, success } from "./answers.ts";
import { type RealmReplica, realmLog, realmReplica } from "./realm-log.ts";
import type { Realms } from "./realms.ts";
import { type RealmRequest, verify } from "./verification.ts";

function parseCommand(body: Uint8Array): (ParsedCommand & { split: Uint8Array[] | undefined }) | Invalid {
  const parsed = parseCommandEnvelope(body);
  if (!parsed.ok) return parsed;
  return {
    ...parsed,
    split: splitBlocks(descriptorsOf(parsed.value.command), parsed.blocks, nativeBlockDigest),
  };
}

/** `POST /v1/command`, from the body's bytes to the whole reply. */
export async function runCommand(realms: Realms, admitted: RealmRequest, body: Uint8Array): Promise<Answer> {
  const verified = await verify(realms, admitted, body, requestDomain, parseCommand).catch(failedEarly);
  if ("status" in verified) return verified;
  const { parsed, digest, signedBy } = verified;
  const { value: request, signature, split: blocks } = parsed;
  const { realm, principal, sequence, command } = request;

  const maintains = "maintain" in command;
  let oldestLease: number | undefined;
  try {
    if (maintains) oldestLease = await realms.store.leases.oldestPosition(realmLog(realm));
  } catch (error) {
    return failedEarly(error);
  }

  const submit = async (): Promise<Answer> => {
    const replica = realmReplica(realms.replicas, realm);
    let appended = false;
    const result = await replica.submitTask(
      function* (overlay): Task<CommandReply> {
        const { position } = overlay;
        // Each attempt reads the clock anew, so the interval is that of the decision which is recorded.
        const clocks = maintains ? realms.clock.readForMaintenance() : realms.clock.read();
        const context = {
          ...clocks,
          signedBy,
          digest: digest.toString("hex"),
          isValidKey,
          blocks,
          oldestLease,
        };
        const reply = yield* decideCommand(overlay, { request, signature }, context);
        appended = overlay.position > position;
        return reply;
      },
      { lane: String(principal), likely: (state) => needsOf(state, request) },
    );
    if (result.kind === "uncertain") return { ...failure("AuthorityUnavailable"), problem: result.message };
    if (result.kind === "refused") return refused(result);
    realms.maintenance.notice(realm, replica.cached, appended);
    const problem = timeProblem(realms, realm, replica);
    if (result.reply.kind !== "receipt") return { ...failure(result.reply.err), problem, realm };
    const { receipt } = result.reply;
    const rejected = receipt.rejected?.length ?? 0;
    const items = "batch" in command ? command.batch.items.length : 1;
    return {
      ...success(JSON.stringify(receipt)),
      problem,
      realm,
      writes: { accepted: items - rejected, rejected },
    };
  };

  const replica = (): RealmReplica => realmReplica(realms.replicas, realm);
  return realms.sequencer.inOrder({
    sender: `${realm}/${principal}`,
    sequence,
    // If that is not loaded, the command is not held up for it.
    lastUsed: () => ifLoaded(() => lastSequence(replica().cached.state, principal)) ?? sequence - 1,
    catchUp: () => replica().read(),
    submit,
  });
}

/** A realm that holds times from wrong clocks rejects sends, or has no clock, with codes that cannot say why. */
function timeProblem(realms: Realms, realm: string, { cached }: RealmReplica): string | undefined {
  if (!isAheadOf(cached.state, realms.clock.now())) return undefined;
  realms.conditions.raise("time_ahead", `realm ${realm}`, timeAheadLastsMs, `realm ${realm}`);
  return conditions.time_ahead.problem;
}
