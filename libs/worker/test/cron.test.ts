import { expect, test } from "vitest";
import { nextCronTime } from "#worker/index";

function timesOf(cron: string, timeZone: string, from: string, count: number) {
  let time = Date.parse(from);
  return Array.from({ length: count }, () => {
    time = nextCronTime({ cron, timeZone }, time);
    return new Date(time).toISOString().slice(5, 16);
  });
}

test("a time that daylight saving skips comes once, when the clocks jump", () => {
  expect(timesOf("30 2 * * *", "America/New_York", "2027-03-13T00:00Z", 3)).toEqual([
    "03-13T07:30",
    "03-14T07:00",
    "03-15T06:30",
  ]);
});

test("a time that daylight saving repeats comes once, however late in that night the next is asked for", () => {
  expect(timesOf("30 2 * * *", "Europe/Paris", "2027-10-30T12:00Z", 1)).toEqual(["10-31T00:30"]);
  for (const from of ["00:30", "00:59", "01:00", "01:29"])
    expect(timesOf("30 2 * * *", "Europe/Paris", `2027-10-31T${from}Z`, 1)).toEqual(["11-01T01:30"]);
});

test("several times within the repeated hour each come once", () => {
  expect(timesOf("0,30 1 * * *", "America/New_York", "2027-11-07T04:30Z", 3)).toEqual([
    "11-07T05:00",
    "11-07T05:30",
    "11-08T06:00",
  ]);
  expect(timesOf("*/20 1,2 * * *", "America/New_York", "2027-11-07T05:30Z", 2)).toEqual([
    "11-07T05:40",
    "11-07T07:00",
  ]);
});

test("an hourly pattern goes on through the repeated hour, and a date that never comes has no time", () => {
  expect(timesOf("0 * * * *", "America/New_York", "2027-11-07T04:30Z", 3)).toEqual([
    "11-07T05:00",
    "11-07T06:00",
    "11-07T07:00",
  ]);
  expect(nextCronTime({ cron: "0 0 31 2 *" }, 0)).toBeNull();
});
