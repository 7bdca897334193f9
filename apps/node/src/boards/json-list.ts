import type { Charge } from "../admission.ts";
import type { Answer } from "../answer.ts";
import { answerJson } from "./request.ts";

/** Text is moved out of the heap once there is this much, which takes well under a millisecond. */
const pendingBytesMax = 64 * 1024;

/** A reply with one list of JSON texts. It is charged as it grows, and a long one lies outside the heap. */
export class JsonList {
  /** The size of all texts so far. */
  bytes = 0;
  readonly #charge: Charge;
  readonly #parts: Buffer[] = [];
  #pending: string;
  #pendingBytes = 0;

  constructor(name: string, charge: Charge) {
    this.#charge = charge;
    this.#pending = `{"${name}":[`;
  }

  add(text: string): void {
    const bytes = Buffer.byteLength(text);
    this.#charge.add(bytes + 1);
    this.#pending += this.bytes > 0 ? `,${text}` : text;
    this.bytes += bytes;
    this.#pendingBytes += bytes;
    if (this.#pendingBytes < pendingBytesMax) return;
    this.#parts.push(Buffer.from(this.#pending));
    this.#pending = "";
    this.#pendingBytes = 0;
  }

  /** `after` has the reply's other fields, and at least one. */
  answer(after: object): Answer {
    const end = `${this.#pending}],${JSON.stringify(after).slice(1)}`;
    return answerJson(this.#parts.length === 0 ? end : [...this.#parts, Buffer.from(end)]);
  }
}
