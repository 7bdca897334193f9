import type { Snapshot } from "#authority/machine";
import { answerQuery } from "#authority/realm/answer";
import type { LeaseNeeded, Answer as QueryAnswer, QueryContext } from "#authority/realm/context";
import { realmOf } from "#authority/realm/transaction";
import { queueOf } from "#authority/replica/runtime";
import { taskOf } from "#protocol/task";
import type { Query } from "#protocol/transit/envelopes";
import type { TransitErrorCode } from "#protocol/transit/errors";
import type { ParsedQuery } from "#protocol/transit/parse";
import type { Answer } from "../answer.ts";
import type { RealmCharge } from "./admission.ts";
import { failure, refused } from "./answers.ts";
import { type RealmReplica, realmLog, realmReplica } from "./realm-log.ts";
import type { Realms } from "./realms.ts";
import type { Verified } from "./verification.ts";

/** The response is encoded at once, since its bytes can be counted and its objects cannot. */
export interface Found extends Omit<QueryAnswer, "response"> {
  json: Buffer;
  position: number;
}

export function found({ response, ...rest }: QueryAnswer): Found {
  return { ...rest, json: Buffer.from(JSON.stringify(response)), position: response.position };
}

/** The query ends here, with this reply. */
export interface Ended {
  kind: "ended";
  answer: Answer;
}

export function ended(err: TransitErrorCode): Ended {
  return { kind: "ended", answer: failure(err) };
}

export type Finding = Found | LeaseNeeded | Ended;

/** One signed query, which may be put to its realm several times: after a wait, a lease step or a fetch. */
export class PendingQuery {
  readonly realms: Realms;
  readonly query: Query;
  readonly charge: RealmCharge;
  /** The snapshot's lease, once the journal has given it. */
  lease: QueryContext["lease"];
  readonly #signedBy: QueryContext["signedBy"];
  /** The revision of the policy that last authorized the query. */
  #policyRevision: number | undefined;

  /** A tail that verification read, and that no answer has used yet. */
  #unusedHead: Snapshot | undefined;

  constructor(realms: Realms, charge: RealmCharge, { parsed, signedBy, head }: Verified<ParsedQuery>) {
    this.realms = realms;
    this.query = parsed.value;
    this.charge = charge;
    this.#signedBy = signedBy;
    this.#unusedHead = head;
  }

  get replica(): RealmReplica {
    return realmReplica(this.realms.replicas, this.query.realm);
  }

  /** Does a short piece of work in the realm's share of the thread. */
  inTurn<Result>(work: () => Result): Promise<Result> {
    return this.realms.runtime.run(queueOf(realmLog(this.query.realm)), taskOf(work));
  }

  /** Checks the journal's tail, and answers there. */
  ask(): Promise<Finding> {
    const unused = this.#unusedHead;
    this.#unusedHead = undefined;
    return this.askAt(unused);
  }

  /** `head` must have been the journal's tail at some moment after the query arrived. */
  async askAt(head: Snapshot | undefined): Promise<Finding> {
    const result = await this.replica.reads.ask((snapshot) => taskOf(() => this.#answer(snapshot)), head);
    return result.kind === "refused" ? { kind: "ended", answer: refused(result) } : result.reply;
  }

  #answer(head: Snapshot): Finding {
    this.realms.maintenance.notice(this.query.realm, head, false);
    const { now, interval } = this.realms.clock.read();
    const reply = answerQuery(head, this.query, {
      now,
      interval,
      signedBy: this.#signedBy,
      lease: this.lease,
    });
    if (reply.kind === "error") return ended(reply.err);
    this.#policyRevision = realmOf(head.state).policyRevision;
    if (reply.kind === "lease") return reply;
    const answer = found(reply);
    this.charge.holdReply(answer.json.length);
    return answer;
  }

  /**
   * Must follow any I/O that came after the answer was found. Gives the reply to send instead, if the policy has
   * changed, the caller has lost its rights or the tail cannot be checked. Data that has merely moved on leaves the
   * answer true at its snapshot.
   */
  async objection(): Promise<Answer | undefined> {
    const authorizedBy = this.#policyRevision;
    const again = await this.ask();
    if (again.kind !== "ended")
      return this.#policyRevision === authorizedBy ? undefined : failure("Conflict");
    return again.answer.label === "settled" ? undefined : again.answer;
  }
}
