import { expect, test } from "vitest";
import { timesOf } from "#authority/replica/archiving";
import { emptyHead, sealEntry, withNote } from "#journal/entry";

test("an entry is as late as its latest record, so a read before that time does not take it whole", () => {
  const [first, ...rest] = [20, 30, 10].map((at) => JSON.stringify({ v: 1, procedure: "mutate.insert", at }));
  const entry = sealEntry(emptyHead, "id", [withNote([], first), ...rest]);
  expect(timesOf(entry)).toEqual({ first: 20, latest: 30 });
});
