import type { Command } from "#protocol/transit/commands";
import { transitLimits } from "#protocol/transit/limits";
import { backoffMs, persist } from "../retry.ts";
import { pause } from "../runtime.ts";
import type { CommandStore } from "./command-store.ts";
import type { RealmLink } from "./link.ts";
import {
  type CommandOutcome,
  type PendingCommand,
  type Rejection,
  rejection,
  rejectionOf,
} from "./outcomes.ts";
import { type RealmAttempt, unsettled } from "./responses.ts";
import { readSavedCommand, type SignedCommand, signCommand, signFence } from "./signed-command.ts";
import { Slot, type SlotSurroundings } from "./slot.ts";

/** Commands that wait for a sequence, or operations for a batch. More are rejected as `Overloaded`. */
export const waitingMax = 65_536;

/**
 * After this much silence a key that other programs may share asks where its sequence stands. Had they moved it
 * past the outcomes that the realm keeps, a new command could only end as `HistoryReclaimed`.
 */
const sharedSequenceAgeMsMax = 1000;

export interface Submitted {
  outcome: CommandOutcome;
  /** Absent if nothing was signed. */
  sent?: PendingCommand;
}

export interface Recovered {
  command: Command;
  outcome: CommandOutcome;
}

export function overloaded(): Rejection {
  return rejection({ code: "Overloaded", message: "Too much was waiting to be sent, or for too long." });
}

/** Gives one principal's commands their sequences, in the order of the calls, and sees that each gets used. */
export class Sequencer {
  readonly #link: RealmLink;
  readonly #around: SlotSurroundings;
  readonly #isShared: boolean;
  readonly #open = new Set<Slot>();
  #lastSigned = 0;
  #isBehind = true;
  #restoring: Promise<Slot[]> | undefined;
  #line: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  constructor(link: RealmLink, store: CommandStore | undefined, isShared: boolean) {
    this.#link = link;
    this.#isShared = isShared;
    this.#around = {
      link,
      store,
      clearWayTo: (sequence) => this.#clearWayTo(sequence),
      closed: (slot) => this.#open.delete(slot),
    };
  }

  /** Throws only if the store cannot be read, and then before anything is signed. */
  async submit(command: Command, blocks?: Uint8Array): Promise<Submitted> {
    const { runtime, policy } = this.#link;
    const deadline = this.#deadline();
    for (let collisions = 0; ; collisions++) {
      const slot = await this.#inLine(() => this.#admit(command, blocks, deadline));
      if (!(slot instanceof Slot)) return { outcome: slot };
      const outcome = await slot.whenIdle();
      const code = outcome.outcome === "accepted" ? undefined : outcome.error.code;
      this.#isBehind ||= code === "ConflictingRetry" || code === "HistoryReclaimed";
      const lostSequence = outcome.outcome === "rejected" && code === "ConflictingRetry";
      if (!lostSequence || runtime.clock.now() > deadline) return { outcome, sent: slot.signed.pending };
      // Another program with this key used the sequence, so these bytes can never apply and new ones are safe.
      if (collisions > 0) await pause(runtime.clock, runtime.random() * backoffMs(1, policy, runtime.random));
    }
  }

  /** Settles what an earlier program left in the store. */
  async recover(): Promise<Recovered[]> {
    const slots = await this.#restore();
    const deadline = this.#deadline();
    const recovered: Recovered[] = [];
    for (const slot of slots) {
      const isLate = this.#link.runtime.clock.now() > deadline + this.#link.policy.attemptMsMax;
      recovered.push({
        command: slot.signed.command,
        outcome: isLate ? slot.outcome : await slot.resend(deadline),
      });
    }
    return recovered;
  }

  async settle(envelope: string): Promise<CommandOutcome> {
    const signed = readSavedCommand(this.#link.identity, envelope);
    await this.#restore();
    // A router hides `SequenceGap` while another copy is in doubt, so the way is cleared without waiting for one.
    for (const slot of [...this.#open]) {
      if (!slot.isAbandoned || slot.sequence >= signed.pending.sequence) continue;
      await slot.advance();
      if (slot.isOpen) break;
    }
    const known = [...this.#open].find((slot) => slot.signed.digest === signed.digest);
    return (known ?? this.#occupy(signed, true)).resend(this.#deadline());
  }

  #deadline(): number {
    return this.#link.runtime.clock.now() + this.#link.policy.retryForMs;
  }

  async #inLine(admit: () => Promise<Slot | Rejection>): Promise<Slot | Rejection> {
    if (this.#waiting >= waitingMax) return overloaded();
    this.#waiting++;
    const admitted = this.#line.then(admit);
    const leave = (): number => this.#waiting--;
    this.#line = admitted.then(leave, leave);
    return admitted;
  }

  async #admit(
    command: Command,
    blocks: Uint8Array | undefined,
    deadline: number,
  ): Promise<Slot | Rejection> {
    const { runtime, policy, identity } = this.#link;
    await this.#restore();
    if (runtime.clock.now() > deadline + policy.attemptMsMax) return overloaded();
    const room = await persist(() => this.#makeRoom(), this.#link.until(deadline), runtime);
    if (room.outcome !== "accepted") return rejection(room.error);
    const signed = signCommand(identity, this.#nextSequence(), command, blocks);
    if (!signed.ok) return rejectionOf(signed);
    const slot = this.#occupy(signed, false);
    slot.start(deadline);
    return slot;
  }

  #nextSequence(): number {
    return Math.max(this.#lastSigned, this.#link.usedSequence) + 1;
  }

  async #makeRoom(): Promise<RealmAttempt<unknown>> {
    const silentMs = this.#link.runtime.clock.now() - this.#link.heardAt;
    if (this.#isBehind || (this.#isShared && silentMs > sharedSequenceAgeMsMax)) {
      const greeting = await this.#link.attemptGreeting();
      if (greeting.outcome !== "accepted") return greeting;
      this.#isBehind = false;
    }
    for (const slot of [...this.#open]) {
      const isTooOld = this.#nextSequence() - slot.sequence >= transitLimits.sequenceWindow;
      if (!slot.isAbandoned && !slot.isRestored && !isTooOld) continue;
      await slot.advance();
      if (slot.isOpen) return unsettled("refused", slot.obstacle);
    }
    return { outcome: "accepted", value: undefined };
  }

  #occupy(signed: SignedCommand, isRestored: boolean): Slot {
    const slot = new Slot(signed, this.#around, isRestored);
    this.#open.add(slot);
    this.#lastSigned = Math.max(this.#lastSigned, slot.sequence);
    return slot;
  }

  #restore(): Promise<Slot[]> {
    this.#restoring ??= this.#load().catch((error: unknown) => {
      this.#restoring = undefined;
      throw error;
    });
    return this.#restoring;
  }

  async #load(): Promise<Slot[]> {
    const envelopes = (await this.#around.store?.load()) ?? [];
    return envelopes
      .map((envelope) => readSavedCommand(this.#link.identity, envelope))
      .sort((a, b) => a.pending.sequence - b.pending.sequence)
      .map((signed) => this.#occupy(signed, true));
  }

  /** A sequence that has no slot was signed by an earlier program, which died before it saved the command. */
  async #clearWayTo(sequence: number): Promise<void> {
    const link = this.#link;
    const previous = [...this.#open].find((slot) => slot.sequence === sequence - 1);
    if (previous) return void (await previous.advance());
    if (link.usedSequence >= sequence - 1 || (await link.attemptGreeting()).outcome !== "accepted") return;
    if (sequence - link.usedSequence > transitLimits.sequenceWindow) return;
    for (let missing = link.usedSequence + 1; missing < sequence; missing++) {
      const slot = [...this.#open].find((candidate) => candidate.sequence === missing);
      await (slot ? slot.advance() : link.attemptCommand(signFence(link.identity, missing)));
      if (link.usedSequence < missing) return;
    }
  }
}
