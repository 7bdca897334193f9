import {
  type Realm,
  RealmError,
  type RunList,
  type RunResult,
  type RunSummary,
  type WorkflowRun,
} from "#client/node";
import type { SendOutcome } from "#client/transit/keyed";
import { counted, OperatorError, quoted } from "#operator/messages";
import { type SettingsOf, setting } from "#operator/settings";
import type { JsonObject } from "#protocol/json";
import { runStatus } from "#protocol/transit/runs";
import { key } from "#protocol/transit/values";
import { checked, secondsOf } from "../arguments.ts";
import type { CommandDefinition } from "../command.ts";
import { noReplyStatus, runFailedStatus } from "../mistakes.ts";
import { defineRealmCommand } from "../realms/access.ts";
import { largeJsonOf, nameOf, splitKind, waitMsOf } from "../realms/arguments.ts";
import { accepted, describeFailure, rejected, uncertain } from "../realms/outcomes.ts";
import { describeRun, runRow } from "../realms/run-tables.ts";
import { listFlags, note, printLine, printList, printObject } from "../terminal.ts";

const runHelp = "A run: WORKFLOW/ID.";

const filterFlags = {
  workflow: setting.optionalText("Only runs of this workflow."),
  status: setting.choice(["any", ...runStatus.options], "Only runs with this status."),
  label: setting.list("Only runs with this NAME=VALUE."),
  olderThan: setting.optionalText("Only runs that started longer ago than this, such as 15m or 2d."),
  newerThan: setting.optionalText("Only runs that started within this time."),
};
type Filter = SettingsOf<typeof filterFlags>;

function runNamed(realm: Realm, word: string): WorkflowRun {
  const { kind, rest } = splitKind(word);
  if (rest === undefined) throw new OperatorError(`a run is named WORKFLOW/ID, not ${quoted(word)}`);
  return realm.workflow(kind, checked("a run's id", key, rest));
}

function labelsOf(words: string[]): Record<string, string> {
  const labels = new Map<string, string>();
  for (const word of words) {
    const [, name, value] = /^([^=]*)=(.*)$/s.exec(word) ?? [];
    if (name === undefined) throw new OperatorError(`--label must be NAME=VALUE, not ${quoted(word)}`);
    if (labels.has(name)) throw new OperatorError(`--label gives ${quoted(name)} twice`);
    labels.set(nameOf("a label's name", name), checked("a label's value", key, value));
  }
  return Object.fromEntries(labels);
}

function runsMatching(realm: Realm, { workflow, status, label, olderThan, newerThan }: Filter): RunList {
  const msOf = (flag: string, age: string | undefined): number | undefined =>
    age === undefined ? undefined : 1000 * secondsOf(flag, age);
  return realm.runs({
    workflow: workflow === undefined ? undefined : nameOf("--workflow", workflow),
    status: status === "any" ? undefined : status,
    labels: labelsOf(label),
    olderThanMs: msOf("--older-than", olderThan),
    newerThanMs: msOf("--newer-than", newerThan),
  });
}

/** For a command that does no harm if it is applied twice. */
function acceptedOrRepeat(sent: SendOutcome): void {
  if (sent.outcome === "uncertain" && sent.error.code !== "HistoryReclaimed")
    throw uncertain(`${describeFailure(sent.error)} It is safe to run this again.`);
  accepted(sent);
}

export const start = defineRealmCommand({
  arguments: { run: `${runHelp} An id starts one run, so the command can be run again.` },
  flags: {
    input: setting.optionalText("The run's input, as JSON."),
    label: setting.list("NAME=VALUE, by which runs can be listed."),
    traceparent: setting.optionalText("The W3C trace that its steps join."),
    sentAt: setting.optionalWhole("When this start was first sent, in epoch milliseconds, if not just now."),
    wait: setting.optionalText("Wait this long, such as 30s, for the end, and print the result."),
  },
  async run(realm, { input, label, traceparent, sentAt, wait, ...given }) {
    const run = runNamed(realm, given.run);
    const timeoutMs = waitMsOf(wait);
    acceptedOrRepeat(
      await run.start(largeJsonOf("--input", input), { labels: labelsOf(label), traceparent, sentAt }),
    );
    const receipt = `Accepted the start of ${given.run}`;
    if (timeoutMs === undefined) return console.log(receipt);

    note(receipt);
    process.exitCode = noReplyStatus;
    const result = await run.result({ timeoutMs });
    if (result.outcome === "failed" || result.outcome === "cancelled") process.exitCode = runFailedStatus;
    if (result.outcome !== "completed") return note(whyNoValue(result));
    process.exitCode = 0;
    printLine(result.value ?? null);
  },
});

function whyNoValue(result: Exclude<RunResult<unknown>, { outcome: "completed" }>): string {
  switch (result.outcome) {
    case "failed":
      return `The run failed: ${result.error.name}: ${result.error.message}`;
    case "cancelled":
      return "The run was cancelled.";
    case "waiting":
      return `No result yet: ${result.error?.message ?? "`lakefront run show` says what it waits for."}`;
    case "blocked":
      return `The run is blocked: ${result.reason}`;
    case "forgotten":
      return "The realm no longer keeps the run.";
  }
}

export const list = defineRealmCommand({
  flags: { ...filterFlags, ...listFlags },
  run: (realm, given) => printList(runsMatching(realm, given), given, runRow),
});

export const show = defineRealmCommand({
  arguments: { run: runHelp },
  flags: { json: setting.switch("Print one JSON object, with whole results.") },
  async run(realm, given) {
    const run = runNamed(realm, given.run);
    const info = await run.info();
    if (!info) throw new OperatorError(`no run ${quoted(given.run)} is kept`);
    const steps = await run.history();
    const result = info.endedAt === undefined ? undefined : await run.result();
    if (result?.outcome === "waiting" && result.error) throw new RealmError(result.error);
    const input = await run.input();
    if (given.json) return printObject({ ...info, input, result, steps });
    const ending: JsonObject = input === undefined ? {} : { input: JSON.stringify(input) };
    if (result?.outcome === "completed") ending.result = JSON.stringify(result.value) ?? "";
    if (result?.outcome === "failed") ending.error = `${result.error.name}: ${result.error.message}`;
    console.log(describeRun(info, ending, steps));
  },
});

export const signal = defineRealmCommand({
  arguments: { run: runHelp, name: "The signal's name, as the run's `waitFor` has it." },
  flags: {
    value: setting.optionalText("The signal's value, as JSON."),
    deduplicationKey: setting.optionalText(
      "Signals with this key count once, so the command can be run again.",
    ),
    sentAt: setting.optionalWhole("When that key was first sent, in epoch milliseconds, if not just now."),
  },
  async run(realm, { run, name, value, deduplicationKey, sentAt }) {
    if (sentAt !== undefined && deduplicationKey === undefined)
      throw new OperatorError("--sent-at needs --deduplication-key");
    accepted(
      await runNamed(realm, run).signal(name, largeJsonOf("--value", value), { deduplicationKey, sentAt }),
    );
    console.log(`Accepted the signal to ${run}`);
  },
});

function control(verb: "cancel" | "retry"): CommandDefinition {
  return defineRealmCommand({
    arguments: { run: `${runHelp} Without it, all that match the flags and have not ended.` },
    lastIsOptional: true,
    flags: { ...filterFlags, yes: setting.switch(`Without this, the runs that match are only listed.`) },
    async run(realm, given) {
      const { workflow, status, label, olderThan, newerThan } = given;
      const hasFilter =
        status !== "any" || label.length > 0 || (workflow ?? olderThan ?? newerThan) !== undefined;
      if (hasFilter === (given.run !== undefined))
        throw new OperatorError("name one run, or choose runs with --workflow, --status, --label or an age");
      if (hasFilter) return (given.yes ? controlAll : preview)(verb, runsMatching(realm, given));
      acceptedOrRepeat(await runNamed(realm, given.run)[verb]());
      console.log(`Accepted the ${verb} of ${given.run}`);
    },
  });
}

async function preview(verb: "cancel" | "retry", runs: RunList): Promise<void> {
  let [count, shielded] = [0, 0];
  async function* open(): AsyncGenerator<RunSummary> {
    for await (const run of runs) {
      if (run.endedAt !== undefined) continue;
      if (verb === "cancel" && run.shielded) shielded++;
      else count++;
      yield run;
    }
  }
  await printList(open(), { json: false }, runRow);
  if (count + shielded === 0)
    return console.log(`There is no run to ${verb}: none that matches is still open`);
  tellOfShielded(shielded);
  if (count === 0) return;
  throw new OperatorError(`nothing has changed; add --yes to ${verb} ${counted(count, "run")}`);
}

function tellOfShielded(count = 0): void {
  if (count > 0)
    console.log(`A bulk cancel passes over ${counted(count, "shielded run")}. To cancel one, name it.`);
}

async function controlAll(verb: "cancel" | "retry", runs: RunList): Promise<void> {
  const total = await runs[verb]().catch((error: unknown) => {
    if (!(error instanceof RealmError)) throw error;
    throw uncertain(
      `the listing failed, perhaps after some runs: ${describeFailure(error)} It is safe to run this again.`,
    );
  });
  console.log(`Accepted the ${verb} of ${counted(total.accepted, "run")}`);
  tellOfShielded(total.shielded);
  if (!total.error) return;
  const first = `The first failure: ${describeFailure(total.error)}`;
  if (total.uncertain === 0) throw rejected(`${counted(total.rejected, "run")}. ${first}`);
  throw uncertain(
    `${counted(total.uncertain, "run")}, and ${total.rejected} rejected. ${first} It is safe to run this again.`,
  );
}

export const cancel = control("cancel");
export const retry = control("retry");
