import { expect, test } from "vitest";
import { listNamed } from "../src/boards/listing.ts";

test("a token that names thousands of boards lists a page of them with a few reads at a time", async () => {
  const boards = Array.from({ length: 2500 }, (_, n) => `b${1000 + n}`);
  const reads = { open: 0, most: 0 };
  const journal = {
    async read() {
      reads.most = Math.max(reads.most, ++reads.open);
      await new Promise(setImmediate);
      reads.open--;
      return { head: { position: 1 } };
    },
  };
  const page = await listNamed(journal, { boards }, { prefix: "", after: "", limit: 999 });
  expect([page.logs.map(({ name }) => name), page.next]).toEqual([boards.slice(0, 999), "b1998"]);
  expect(reads.most).toBe(8);
});
