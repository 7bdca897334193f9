import { answerQuery } from "#authority/realm/answer";
import type { Answer as Found, QueryContext, QueryReply } from "#authority/realm/context";
import { realmOf } from "#authority/realm/transaction";
import type { Cut } from "#authority/state/machine";
import { queryDomain } from "#protocol/transit/canonical";
import type { Query } from "#protocol/transit/envelopes";
import type { TransitErrorCode } from "#protocol/transit/errors";
import type { ParsedQuery } from "#protocol/transit/parse";
import type { Answer } from "../respond.ts";
import { failure, refused } from "./answers.ts";
import { type RealmReplica, realmReplica } from "./realm-log.ts";
import type { Realms } from "./realms.ts";
import { signingDigest, verifierOf } from "./signatures.ts";

export type { Found };

/** The query ends here, with this reply. */
export interface Ended {
  kind: "ended";
  answer: Answer;
}

export function ended(err: TransitErrorCode): Ended {
  return { kind: "ended", answer: failure(err) };
}

export type Finding = Exclude<QueryReply, { kind: "error" }> | Ended;

/** One signed query, which may be put to its realm several times: after a wait, a lease step or a fetch. */
export class Inquiry {
  readonly realms: Realms;
  readonly query: Query;
  /** The snapshot's lease, once the journal has given it. */
  lease: QueryContext["lease"];
  readonly #signedBy: QueryContext["signedBy"];
  /** The revision of the policy that last authorized the query. */
  #policyRevision: number | undefined;

  constructor(realms: Realms, { value, text, signature }: ParsedQuery) {
    this.realms = realms;
    this.query = value;
    this.#signedBy = verifierOf(signingDigest(queryDomain, text), signature);
  }

  get replica(): RealmReplica {
    return realmReplica(this.realms.replicas, this.query.realm);
  }

  /** Checks the journal's tail, and answers there. */
  async ask(): Promise<Finding> {
    const head = await this.replica.read();
    return head.kind === "settled" ? this.askAt(head.reply) : { kind: "ended", answer: refused(head) };
  }

  /** `head` must have been the journal's tail at some moment after the query arrived. */
  askAt(head: Cut): Finding {
    const { clock, keeper } = this.realms;
    keeper.notice(this.query.realm, head, false);
    const { now, interval } = clock.read();
    const reply = answerQuery(head, this.query, {
      now,
      interval,
      signedBy: this.#signedBy,
      lease: this.lease,
    });
    if (reply.kind === "error") return ended(reply.err);
    this.#policyRevision = realmOf(head.state).policyRevision;
    return reply;
  }

  /**
   * Must follow any I/O that came after the answer was found. Gives the reply to send instead, if the policy has
   * changed, the caller has lost its rights or the tail cannot be checked. Data that has merely moved on leaves the
   * answer true at its cut.
   */
  async objection(): Promise<Answer | undefined> {
    const authorizedBy = this.#policyRevision;
    const again = await this.ask();
    if (again.kind !== "ended")
      return this.#policyRevision === authorizedBy ? undefined : failure("Conflict");
    return again.answer.label === "settled" ? undefined : again.answer;
  }
}
