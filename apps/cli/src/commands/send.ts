import type { Realm, RecordedOutcome, SendResult } from "#client/node";
import { failureOf } from "#client/transit/outcomes";
import { OperatorError } from "#operator/messages";
import { setting } from "#operator/settings";
import { digest as digestShape } from "#protocol/transit/values";
import { checked } from "../arguments.ts";
import type { CommandDefinition } from "../command.ts";
import { noReplyStatus } from "../mistakes.ts";
import { defineRealmCommand } from "../realms/access.ts";
import { idOf, largeJsonOf, namedOf, waitMsOf } from "../realms/arguments.ts";
import { accepted, describeFailure, OutcomeError, rejected, uncertain } from "../realms/outcomes.ts";
import { note, printLine } from "../terminal.ts";

export const send = defineRealmCommand({
  arguments: { to: "KIND/KEY. The first send creates the process.", message: "The message, as JSON." },
  flags: {
    deduplicationKey: setting.optionalText(
      "Sends with this key queue one input, so the command can be run again.",
    ),
    sentAt: setting.optionalWhole("When that key was first sent, in epoch milliseconds, if not just now."),
    wait: setting.optionalText("Wait this long, such as 30s, for the turn, and print its reply."),
  },
  async run(realm, { to, message, deduplicationKey, sentAt, wait }) {
    if (sentAt !== undefined && deduplicationKey === undefined) {
      throw new OperatorError("--sent-at needs --deduplication-key");
    }
    const { kind, key } = namedOf(to);
    const timeoutMs = waitMsOf(wait);
    const target = realm.process(kind, key);
    const sent = accepted(
      await target.send(largeJsonOf("the message", message), { deduplicationKey, sentAt }),
    );
    const receipt = `Accepted at position ${sent.position}`;
    if (timeoutMs === undefined) return console.log(receipt);

    note(receipt);
    process.exitCode = noReplyStatus;
    const result = await target.result(sent, { timeoutMs });
    if (result.outcome !== "replied") return note(whyNoReply(result));
    process.exitCode = 0;
    printLine(result.reply ?? null);
  },
});

function whyNoReply(result: Exclude<SendResult<unknown>, { outcome: "replied" }>): string {
  switch (result.outcome) {
    case "waiting":
      return `No reply yet: ${result.error?.message ?? "the message is still queued. Is a worker running?"}`;
    case "blocked":
      return `The message is queued, but the process is blocked: ${result.reason}`;
    case "discarded":
      return "The message was skipped, or the process retired before its turn.";
    case "forgotten":
      return "The realm no longer knows the reply. A turn may well have consumed the message.";
  }
}

const lookup = defineRealmCommand({
  arguments: { sequence: "The command's sequence." },
  flags: {
    of: setting.optionalWhole("The id of the principal that signed it, if that is not the caller.", {
      min: 0,
    }),
    digest: setting.optionalText(
      "The command's signing digest. Another command may have taken the sequence.",
    ),
    fence: setting.switch("If the sequence is the caller's next, close it, so that the answer is final."),
  },
  async run(realm, { of: principal = realm.principal, digest, fence, ...given }) {
    const sequence = idOf("a sequence", given.sequence);
    if (digest !== undefined) checked("--digest", digestShape, digest);
    const recorded = await lookUp(realm, { principal, sequence }, fence);
    if (!recorded) throw uncertain(`sequence ${sequence} is open, so its command may still be applied`);
    printLine(recorded);
    if (digest !== undefined && digest !== recorded.digest) {
      throw rejected(`another command took sequence ${sequence}, so this one can never be applied`);
    }
    const errors = recorded.results.flatMap((result) => ("rejected" in result ? result.rejected : []));
    const [first] = errors;
    if (errors.includes("HistoryReclaimed")) throw uncertain(describeFailure(failureOf("HistoryReclaimed")));
    if (first && errors.length === recorded.results.length) throw rejected(describeFailure(failureOf(first)));
  },
});

/** Status 1 says that the command was rejected, so a look-up that fails for any other reason must not have it. */
export const outcome: CommandDefinition = {
  ...lookup,
  run: (given) =>
    lookup.run(given).catch((error: unknown) => {
      throw error instanceof OutcomeError
        ? error
        : uncertain(`the look-up failed: ${(error as Error).message}`);
    }),
};

async function lookUp(
  realm: Realm,
  sought: { principal: number; sequence: number },
  fence: boolean,
): Promise<RecordedOutcome | null> {
  const { body, principal_sequence } = await realm.query("outcome", sought);
  const isNext = sought.principal === realm.principal && sought.sequence === principal_sequence + 1;
  if (body.outcome || !fence || !isNext) return body.outcome;
  await realm.command({ fence: {} });
  return realm.outcome(sought);
}
