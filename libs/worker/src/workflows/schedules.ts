import { Cron, CronPattern } from "croner";
import { encodeLarge } from "#client/transit/json-values";
import { labelList } from "#client/transit/workflows/run";
import {
  type ScheduleMessage,
  type ScheduleReply,
  type ScheduleState,
  type ScheduleTerms,
  scheduleKindOf,
} from "#client/transit/workflows/schedule";
import { malformed } from "#protocol/transit/canonical";
import { operation } from "#protocol/transit/commands";
import { defineKind, type Kind } from "../kind.ts";
import type { Turn } from "../turns/turn.ts";
import { reasonOf } from "../user-code.ts";

/** The first time of a cron pattern after `after`, in epoch milliseconds. Throws if the pattern or the zone is not valid. */
export function nextCronTime(
  { cron, timeZone = "UTC" }: Pick<ScheduleTerms, "cron" | "timeZone">,
  after: number,
): number | null {
  const times = new Cron(cron, { timezone: timeZone });
  let next = times.nextRun(new Date(after));
  // Croner goes through a repeated hour again if the pattern has several times within it.
  if (next && !times.getOnce() && !new CronPattern(cron).hour.every(Boolean)) {
    const clock = new Intl.DateTimeFormat("en-GB", { timeZone, timeStyle: "medium" });
    while (next && isRepeated(next.getTime(), clock)) next = times.nextRun(next);
  }
  return next?.getTime() ?? null;
}

/** No zone puts its clocks back by more. */
const setBackMsMax = 3 * 3_600_000;

/** Whether the zone's clocks showed this time before, and were then put back. */
function isRepeated(at: number, clock: Intl.DateTimeFormat): boolean {
  const shown = clock.format(at);
  const stepMs = 30 * 60_000;
  for (let ms = stepMs; ms <= setBackMsMax; ms += stepMs) if (clock.format(at - ms) === shown) return true;
  return false;
}

/** A run's id holds its time, so no time starts two runs, whatever is repeated or set again. */
function runIdOf(schedule: string, at: number): string {
  return `${schedule}/${new Date(at).toISOString()}`;
}

type ScheduleTurn = Turn<ScheduleState | undefined, ScheduleMessage>;

/** The schedules of one workflow: a process for each, whose timer starts a run and sets the next. */
export function schedulesOf(workflow: string, time: () => Promise<number>): Kind {
  const plan = (turn: ScheduleTurn, state: Omit<ScheduleState, "nextAt">, nextAt: number | null): void => {
    turn.state = { ...state, nextAt };
    if (nextAt === null) turn.cancelTimer("next");
    else turn.setTimer("next", { at: nextAt }, { due: nextAt });
  };

  const startIfDue = (turn: ScheduleTurn, now: number): void => {
    const { state } = turn;
    if (!state || state.nextAt === null || state.nextAt > now) return;
    const lastRun = runIdOf(turn.key, state.nextAt);
    turn.start(workflow, lastRun, state.input, { labels: state.labels, dueAt: state.nextAt });
    // Times that passed while no worker ran are not made up for one by one.
    plan(turn, { ...state, lastRun }, nextCronTime(state, now));
  };

  const set = (turn: ScheduleTurn, terms: ScheduleTerms, now: number): ScheduleReply => {
    let nextAt: number | null;
    try {
      const start = {
        kind: workflow,
        key: runIdOf(turn.key, now),
        value: "",
        labels: labelList(terms.labels),
        sent_at: 0,
      };
      const { error } = operation.safeParse({ start });
      if (error) throw new TypeError(malformed(error).problem);
      // Or the schedule would block at its first time.
      encodeLarge({ ...terms, lastRun: start.key, nextAt: now }, "the schedule, with its input,");
      nextAt = nextCronTime(terms, now);
    } catch (error) {
      return { problem: `The schedule is not valid: ${reasonOf(error)}` };
    }
    // A program that sets its schedules whenever it starts must not skip a time that is just due.
    startIfDue(turn, now);
    plan(turn, { ...terms, lastRun: turn.state?.lastRun }, nextAt);
    return { nextAt };
  };

  return defineKind({
    name: scheduleKindOf(workflow),
    async onMessage(turn: ScheduleTurn, message: ScheduleMessage): Promise<ScheduleReply> {
      const now = await time();
      if ("set" in message) return set(turn, message.set, now);
      if ("due" in message) {
        if (message.due === turn.state?.nextAt) startIfDue(turn, Math.max(now, message.due));
      } else {
        // Retiring would discard a `set` that is queued behind this.
        turn.state = undefined;
        turn.cancelTimer("next");
      }
      return undefined;
    },
  }) as Kind;
}
