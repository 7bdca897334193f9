import { expect } from "vitest";
import type { Member } from "#harness/cluster";
import { everyLog } from "#journal/every-log";
import { pointerOf } from "#storage/checkpoint";
import { observe, withStore } from "../sample.ts";
import { storedLines } from "../stores.ts";

/** Of the stored installation of format 1. */
export const linesOf = (name: string) => storedLines(1, name);

const [{ facts, seen }] = linesOf("expected.jsonl");

export async function expectServed(node: Member) {
  expect(await observe(node, facts)).toEqual(seen);
}

/** Every log has a checkpoint of the present format, and its objects lie in one place alone. */
export function expectUpgraded(
  journal: string,
  objectsLie: "inside" | "outside",
  names = ["acme", "gone", "small", "shop"],
) {
  return withStore(journal, async (store) => {
    const found = [];
    for await (const log of everyLog(store.journal)) {
      const { checkpoint } = await store.journal.read(log, 0, 0);
      const [all, own] = [await store.objects.list(log), await store.ownObjects.list(log)];
      found.push([log.name, pointerOf(checkpoint) !== undefined, all.length > 0, own.length > 0]);
    }
    expect(found).toEqual(names.map((name) => [name, true, true, objectsLie === "inside"]));
  });
}
