import { z } from "zod";
import type { CommandOutcome, PendingCommand, SavedWrite, SendOutcome, WriteOutcome } from "#client/index";
import { type Session, session } from "../session.ts";
import { keepInTab, keptInTab, Store, useStore } from "../store.ts";
import { problem } from "../wording.ts";

type Outcome = WriteOutcome | CommandOutcome | SendOutcome;

const entryShape = z.object({
  id: z.number(),
  what: z.string(),
  /** A board, a process or a realm's bridges. It takes no other write from this tab while this one is open. */
  target: z.string(),
  /** Who sent it. Keys can be scoped to their sender, so another could get a wrong answer. */
  sender: z.string(),
  state: z.enum(["sending", "accepted", "rejected", "uncertain"]),
  detail: z.string(),
  write: z.custom<SavedWrite>().optional(),
  pending: z.custom<PendingCommand>().optional(),
});
export type Entry = z.output<typeof entryShape>;

const settledMax = 3;
const openMax = 20;

const isOpen = ({ state }: Entry): boolean => state === "sending" || state === "uncertain";

/** This tab's writes, the newest first. An uncertain one stays, through reloads, until it is settled. */
export const ledger = new Store<Entry[]>(keptInTab("writes", z.array(entryShape)) ?? []);
let lastId = Math.max(0, ...ledger.get().map(({ id }) => id));

ledger.subscribe(() => {
  const doubts = ledger.get().filter((entry) => isOpen(entry) && (entry.write || entry.pending));
  keepInTab(
    "writes",
    doubts.length > 0 ? doubts.map((entry) => ({ ...entry, state: "uncertain" })) : undefined,
  );
});
addEventListener("beforeunload", (event) => {
  if (ledger.get().some(isOpen)) event.preventDefault();
});

function record(entry: Entry): void {
  const all = [entry, ...ledger.get().filter(({ id }) => id !== entry.id)];
  let settled = 0;
  ledger.set(all.filter((each) => isOpen(each) || ++settled <= settledMax).sort((a, b) => b.id - a.id));
}

export function dismiss(entry: Entry): void {
  ledger.set(ledger.get().filter(({ id }) => id !== entry.id));
}

export const boardTarget = (board: string): string => `board ${board}`;
export const bridgeTarget = (realm: string): string => `the bridges of realm ${realm}`;
export const processTarget = (realm: string, pid: number): string => `process ${pid} of realm ${realm}`;

function senderTo(target: string, { subject, realm }: Session): string {
  if (target.startsWith("board ")) return subject === undefined ? "no token" : `a token of ${subject}`;
  return `the key of principal ${realm?.principal} in realm ${realm?.name}`;
}

function isHeld(entries: Entry[], target: string): boolean {
  const open = entries.filter(isOpen);
  return open.length >= openMax || open.some((entry) => entry.target === target);
}

/** Whether an earlier write must be settled first, since a new one might repeat it. */
export function useIsHeld(target: string): boolean {
  return isHeld(useStore(ledger), target);
}

function describe(result: Outcome): string {
  if (result.outcome === "accepted")
    return "seq" in result.value ? `Applied once, as seq ${result.value.seq}.` : "Applied once.";
  const { error } = result;
  return `${"_tag" in error ? error._tag : error.code}: ${error.message}`;
}

async function conclude(entry: Entry, send: () => Promise<Outcome>): Promise<Entry> {
  record({ ...entry, state: "sending" });
  let next: Entry;
  try {
    const result = await send();
    next = { ...entry, state: result.outcome, detail: describe(result) };
    if ("write" in result) next.write = result.write;
    if ("pending" in result) next.pending = result.pending;
  } catch (error) {
    // An exception is no outcome.
    next = { ...entry, state: "uncertain", detail: problem(error) };
  }
  record(next);
  if (next.state !== "uncertain") void session.get().reads.invalidateQueries();
  return next;
}

/** Makes a new write. Throws, with nothing sent, if its target is held. */
export function submit(what: string, target: string, send: () => Promise<Outcome>): Promise<Entry> {
  if (isHeld(ledger.get(), target)) throw new Error(`An earlier write to ${target} must be settled first.`);
  const sender = senderTo(target, session.get());
  return conclude({ id: ++lastId, what, target, sender, state: "sending", detail: "" }, send);
}

/** For a form, which stays open with what was typed if the write is rejected. */
export async function submitForm(...given: Parameters<typeof submit>): Promise<void> {
  const { state, detail } = await submit(...given);
  if (state === "rejected") throw new Error(`Rejected, and never applied. ${detail}`);
}

/** Sends the same bytes again, or asks a board for the outcome and closes the key if there is none. */
export async function settle(entry: Entry, how: "send" | "resolve"): Promise<void> {
  const { client, realm } = session.get();
  const { write, pending, sender, target } = entry;
  if (sender !== senderTo(target, session.get()))
    record({ ...entry, detail: `It was sent with ${sender}. Use the same to settle it.` });
  else if (write) await conclude(entry, () => client.board(write.board)[how](write));
  else if (pending && realm) await conclude(entry, () => realm.settle(pending));
}
