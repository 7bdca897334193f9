import type { Label } from "#protocol/outcome";
import type { Plan } from "./plan.ts";

/** All that the policy reads of a reply. */
export interface Labelled {
  status: number;
  /** Absent if the reply had no valid label, and so may not be a node's at all. */
  label: Label | undefined;
}

/** How one copy of a request ended. */
export type CopyResult<Reply> =
  | { kind: "reply"; reply: Reply }
  | { kind: "unsent" } // Provably, no byte of it left the router.
  | { kind: "lost" }; // It may have reached the node.

export type Verdict<Reply> =
  | { kind: "reply"; reply: Reply; hedged: boolean } // Its label is true of all the copies.
  | { kind: "unavailable" } // Nothing was applied, and no node said why.
  | { kind: "uncertain" };

/** The outcome rule: what the copies of one request, none of them settled, allow the router to say. */
export class Evidence<Reply extends Labelled> {
  readonly #writes: boolean;
  #mayHaveRun = false;
  #refusal: Reply | undefined;
  #doubt: Reply | undefined;

  constructor(effect: Plan["effect"]) {
    this.#writes = effect !== "read";
  }

  get mayHaveRun(): boolean {
    return this.#mayHaveRun;
  }

  get anyNodeAnswered(): boolean {
    return this.#refusal !== undefined || this.#doubt !== undefined;
  }

  /** Whether a node found fault with the request itself, as every other node would. */
  get refusedForGood(): boolean {
    return this.#refusal !== undefined && this.#refusal.status < 500;
  }

  add(result: CopyResult<Reply>): void {
    if (result.kind === "unsent") return;
    if (result.kind === "reply" && result.reply.label === "refused") {
      if (!this.refusedForGood) this.#refusal = result.reply;
      return;
    }
    this.#mayHaveRun = true;
    if (result.kind === "reply" && result.reply.label === "uncertain") this.#doubt = result.reply;
  }

  /** Every copy that was started must have been added, those still in flight as lost. */
  verdict(hedged: boolean): Verdict<Reply> {
    if (this.#writes && this.#mayHaveRun) {
      return this.#doubt ? { kind: "reply", reply: this.#doubt, hedged } : { kind: "uncertain" };
    }
    const reply = this.#refusal ?? this.#doubt;
    return reply ? { kind: "reply", reply, hedged } : { kind: "unavailable" };
  }
}
