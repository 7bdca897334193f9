import {
  DuckDBDateValue,
  DuckDBIntervalValue,
  DuckDBTimestampMillisecondsValue,
  DuckDBTimestampNanosecondsValue,
  DuckDBTimestampSecondsValue,
  DuckDBTimestampTZValue,
  DuckDBTimestampValue,
} from "@duckdb/node-api";

const nanosPerMicro = 1000n;
const nanosPerMilli = 1_000_000n;
const nanosPerSecond = 1_000_000_000n;
const nanosPerDay = 86_400n * nanosPerSecond;

/** ISO 8601 for a date, a timestamp or an interval. A timestamp without a zone is taken as UTC. */
export function isoText(value: object): string | undefined {
  if (value instanceof DuckDBIntervalValue) return duration(value);
  const nanos = nanosSinceEpoch(value);
  if (nanos === undefined) return undefined;
  if (!(value as { isFinite: boolean }).isFinite) return nanos > 0n ? "infinity" : "-infinity";
  const text = instant(nanos);
  return value instanceof DuckDBDateValue ? text?.split("T")[0] : text;
}

function nanosSinceEpoch(value: object): bigint | undefined {
  if (value instanceof DuckDBTimestampTZValue || value instanceof DuckDBTimestampValue) {
    return value.micros * nanosPerMicro;
  }
  if (value instanceof DuckDBDateValue) return BigInt(value.days) * nanosPerDay;
  if (value instanceof DuckDBTimestampSecondsValue) return value.seconds * nanosPerSecond;
  if (value instanceof DuckDBTimestampMillisecondsValue) return value.millis * nanosPerMilli;
  return value instanceof DuckDBTimestampNanosecondsValue ? value.nanos : undefined;
}

/** As `Date` writes it, with more digits where there are any. Undefined beyond the years that `Date` holds. */
function instant(nanos: bigint): string | undefined {
  const finer = ((nanos % nanosPerMilli) + nanosPerMilli) % nanosPerMilli;
  const date = new Date(Number((nanos - finer) / nanosPerMilli));
  if (Number.isNaN(date.getTime())) return undefined;
  const digits = String(finer)
    .padStart(6, "0")
    .replace(/(000)+$/, "");
  return `${date.toISOString().slice(0, -1)}${digits}Z`;
}

/** Months, days and seconds do not convert into each other, so each keeps its own sign. */
function duration({ months, days, micros }: DuckDBIntervalValue): string {
  const digits = String(micros < 0n ? -micros : micros).padStart(7, "0");
  const seconds = `${micros < 0n ? "-" : ""}${digits.slice(0, -6)}.${digits.slice(-6)}`.replace(/\.?0*$/, "");
  const calendar = `${months ? `${months}M` : ""}${days ? `${days}D` : ""}`;
  return `P${calendar}${micros === 0n && calendar ? "" : `T${seconds}S`}`;
}
