import { expect, test } from "vitest";
import { deadlineOf } from "#client/transit/process";

test("a time names a delay or an instant, and neither is chosen silently over the other", () => {
  expect(deadlineOf({ at: 0 })).toEqual({ at: 0 });
  expect(deadlineOf({ afterMs: 0, at: undefined } as never)).toEqual({ after_ms: 0 });
  for (const when of [100, undefined, new Date(), { after: 100 }, { afterMs: 1, at: 2 }])
    expect(() => deadlineOf(when as never)).toThrow("a time is either { afterMs } or { at }");
});
