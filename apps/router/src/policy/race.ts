import type { Cancel } from "./clock.ts";
import type { HedgeDelay } from "./delay.ts";
import { type CopyResult, Evidence, type Labelled, type Verdict } from "./evidence.ts";
import type { Member } from "./member.ts";
import type { Plan } from "./plan.ts";
import type { CopyReason, Policy } from "./policy.ts";

/** Gives a copy up. It answers `unsent` only if the copy has not left, and now never will. */
export type Abandon = () => "unsent" | "lost";

/** Sends one copy. `done` is called at most once, never before this returns and never after abandonment. */
export type Send<Reply> = (member: Member, done: (result: CopyResult<Reply>) => void) => Abandon;

interface Copy {
  member: Member;
  reason: CopyReason;
  sentAt: number;
  abandon: Abandon;
}

/** A race that is overdue looks again after a quarter of its age, within these bounds. */
const reviewMsMin = 5;
const reviewMsMax = 100;
/** How long past its own timeout a wait may stay on a node that still answers probes. */
const waitOverrunMsMax = 2000;

/** Takes one request to a verdict. Each node gets at most one copy, and the budget pays for at most one. */
export class Race<Reply extends Labelled> {
  readonly #policy: Policy;
  readonly #plan: Plan;
  readonly #send: Send<Reply>;
  readonly #finish: (verdict: Verdict<Reply>) => void;
  readonly #evidence: Evidence<Reply>;
  readonly #delay: HedgeDelay;
  readonly #hedgeable: boolean;
  readonly #deadline: number;
  readonly #tried: Member[] = [];
  #flying: Copy[] = [];
  #paid = false;
  #cancelReview: Cancel | undefined;

  constructor(policy: Policy, plan: Plan, send: Send<Reply>, finish: (verdict: Verdict<Reply>) => void) {
    this.#policy = policy;
    this.#plan = plan;
    this.#send = send;
    this.#finish = finish;
    this.#evidence = new Evidence(plan.effect);
    this.#delay = policy.delayFor(plan.kind);
    this.#hedgeable =
      plan.effect !== "unmarkedWrite" && plan.lane !== "wait" && !policy.settings.disableHedging;
    this.#deadline = policy.clock.now() + policy.settings.requestMsMax;
  }

  start(): void {
    if (this.#hedgeable) this.#policy.budget.earn();
    this.#moveOn("first");
  }

  /** Ends the race with no verdict. It does nothing to a race that is over. */
  cancel(): void {
    this.#cancelReview?.();
    for (const copy of this.#flying) this.#evidence.add({ kind: copy.abandon() });
    this.#flying = [];
  }

  #moveOn(reason: CopyReason): void {
    const member = this.#candidate();
    if (member) this.#launch(member, reason);
    else this.#concede(false);
  }

  #candidate(): Member | undefined {
    const evidence = this.#evidence;
    if (evidence.refusedForGood) return undefined;
    if (evidence.mayHaveRun && this.#plan.effect === "unmarkedWrite") return undefined;
    const member = this.#policy.fleet.next(this.#plan, this.#tried);
    // An answer now serves the caller better than a long wait on a node that is probably frozen.
    return member?.standing === "silent" && evidence.anyNodeAnswered ? undefined : member;
  }

  #launch(member: Member, reason: CopyReason): void {
    const sentAt = this.#policy.clock.now();
    const abandon = this.#send(member, (result) => this.#ended(copy, result));
    const copy: Copy = { member, reason, sentAt, abandon };
    this.#tried.push(member);
    this.#flying.push(copy);
    this.#policy.copies[reason]++;
    if (this.#hedgeable) this.#reviewIn(Math.min(this.#delay.ms, reviewMsMax), sentAt);
    else if (this.#plan.lane === "wait") this.#reviewIn(this.#plan.waitMs, sentAt);
    else this.#reviewIn(Number.POSITIVE_INFINITY, sentAt);
  }

  #ended(copy: Copy, result: CopyResult<Reply>): void {
    const now = this.#policy.clock.now();
    const hedged = this.#flying.length > 1 || copy.reason === "hedge" || copy.reason === "rescue";
    if (result.kind === "reply") {
      copy.member.heard(now);
      if (result.reply.label === "settled") this.#score(copy, now);
    }
    this.#flying = this.#flying.filter((other) => other !== copy);
    if (result.kind === "reply" && result.reply.label === "settled") {
      this.cancel();
      this.#finish({ kind: "reply", reply: result.reply, hedged });
      return;
    }
    this.#evidence.add(result);
    if (this.#plan.effect === "read" && this.#evidence.refusedForGood) this.#concede(hedged);
    else if (this.#flying.length > 0) return;
    else if (this.#candidate()) this.#moveOn("failover");
    else this.#concede(hedged);
  }

  #score(winner: Copy, now: number): void {
    const { member, sentAt } = winner;
    member.counts.served++;
    if (this.#plan.lane === "wait") return;
    member.latency.record(now - sentAt);
    if (this.#flying.length > 1 || now - sentAt <= this.#delay.ms) member.demotion.keptUp();
    for (const loser of this.#flying) {
      if (loser === winner) break;
      loser.member.counts.racesLost++;
      loser.member.demotion.lostRace(loser.sentAt, now);
    }
    this.#delay.record(now - (this.#flying[0] ?? winner).sentAt, now);
  }

  #reviewIn(ms: number, now: number): void {
    this.#cancelReview?.();
    const untilDeadlineMs = Math.max(this.#deadline - now, 1);
    this.#cancelReview = this.#policy.clock.after(Math.ceil(Math.min(ms, untilDeadlineMs)), () =>
      this.#review(),
    );
  }

  #review(): void {
    const now = this.#policy.clock.now();
    const newest = this.#flying.at(-1);
    if (newest === undefined || now >= this.#deadline) {
      this.#concede(this.#flying.length > 1);
      return;
    }
    const ageMs = now - newest.sentAt;
    this.#reviewIn(Math.min(Math.max(ageMs / 4, reviewMsMin), reviewMsMax), now);
    if (this.#hedgeable) this.#reviewHedge(newest, ageMs);
    else if (this.#plan.lane === "wait") this.#reviewWait(newest, ageMs);
  }

  #reviewHedge(newest: Copy, ageMs: number): void {
    const target = this.#candidate();
    const stranded = this.#flying.every(({ member }) => !member.responsive);
    if (!target?.fit) {
      if (stranded && this.#evidence.anyNodeAnswered) this.#concede(this.#flying.length > 1);
    } else if (stranded) {
      this.#launch(target, "rescue");
    } else if (ageMs < this.#delay.ms) {
      return;
    } else if (target.standing === "healthy" && this.#flying.every(isStalled)) {
      this.#launch(target, "rescue");
    } else if (!this.#paid && this.#policy.budget.trySpend()) {
      this.#paid = true;
      newest.member.costHedge();
      this.#launch(target, "hedge");
    } else {
      newest.member.demotion.overdue(newest.member.heardAt, this.#delay.ms, this.#policy.clock.now());
    }
  }

  #reviewWait({ member }: Copy, ageMs: number): void {
    if (member.responsive && ageMs < this.#plan.waitMs + waitOverrunMsMax) return;
    if (!this.#candidate()?.fit) return;
    this.cancel();
    this.#moveOn("failover");
  }

  #concede(hedged: boolean): void {
    this.cancel();
    this.#finish(this.#evidence.verdict(hedged));
  }
}

/** Its node is demoted, and has said nothing at all since the copy was sent. */
function isStalled({ member, sentAt }: Copy): boolean {
  return member.demotion.active && member.heardAt <= sentAt;
}
