import type { FeedEvent } from "#client/board/feed";
import type { Change, RowsDeleted, RowsWritten } from "#protocol/board/changes";
import { element, say, type Tone } from "../dom.ts";
import { clipped, counted } from "../wording.ts";

const itemsMax = 100;
const detailCharsMax = 10_000;
const drawIntervalMs = 100;
const tones: Record<FeedEvent["kind"], Tone> = {
  insert: "good",
  update: "info",
  delete: "bad",
  batch: "info",
  schema: "warn",
  resync: "warn",
};
const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

function rowsNamed(step: RowsWritten | RowsDeleted): string {
  const ids = "ids" in step ? step.ids : step.rows.map(({ id }) => id);
  return `${step.entity} · ${ids.length === 1 ? ids[0] : counted(ids.length, "row")}`;
}

function subjectOf(change: Change): string {
  if (change.kind === "schema") return counted(change.payload.steps.length, "step");
  if (change.kind === "batch") return change.payload.steps.slice(0, 10).map(rowsNamed).join(", ");
  return rowsNamed(change.payload);
}

function itemOf(event: FeedEvent): HTMLElement {
  const [subject, stamp] =
    event.kind === "resync"
      ? [`Changes up to ${event.from} are no longer kept`, ""]
      : [subjectOf(event), `#${event.seq} · ${timeOfDay.format(new Date(event.payload.at))}`];
  const badge = say(element("span", "badge"), event.kind, tones[event.kind]);
  const summary = element(
    "summary",
    "",
    badge,
    element("span", "subject", subject),
    element("small", "", stamp),
  );
  const detail = element("pre", "", clipped(JSON.stringify(event, null, 2), detailCharsMax));
  return element("li", "", element("details", "", summary, detail));
}

/** The latest changes, newest first. It stands still while one is open, so that it can be read. */
export class FeedList {
  readonly #list: HTMLElement;
  readonly #note: HTMLElement;
  #waiting: FeedEvent[] = [];
  #unseen = 0;

  constructor(list: HTMLElement, note: HTMLElement) {
    this.#list = list;
    this.#note = note;
    setInterval(() => this.#draw(), drawIntervalMs);
  }

  add(event: FeedEvent): void {
    this.#unseen++;
    if (this.#waiting.push(event) > itemsMax) this.#waiting.shift();
  }

  reset(note: string): void {
    this.#waiting = [];
    this.#unseen = 0;
    this.#list.replaceChildren();
    say(this.#note, note);
  }

  #draw(): void {
    if (this.#unseen === 0) return;
    if (this.#list.querySelector("details[open]")) {
      say(this.#note, `${counted(this.#unseen, "newer change")}. Close this one to go on.`);
      return;
    }
    this.#list.prepend(...this.#waiting.splice(0).reverse().map(itemOf));
    this.#unseen = 0;
    while (this.#list.childElementCount > itemsMax) this.#list.lastElementChild?.remove();
    say(this.#note, `The latest ${counted(this.#list.childElementCount, "change")}`);
  }
}
