// A decimal travels and is stored as text. Its 38 digits are as many as SQL's DECIMAL has.

const scaleMax = 18;
export const decimalPattern = /^-?\d{1,20}(\.\d{1,18})?$/;

/** The digits after the point. */
export function scaleOf(decimal: string): number {
  const point = decimal.indexOf(".");
  return point < 0 ? 0 : decimal.length - point - 1;
}

/** As a whole number of units of the last of `scale` places. */
export function unitsOf(decimal: string, scale = scaleMax): bigint {
  return BigInt(decimal.replace(".", "") + "0".repeat(scale - scaleOf(decimal)));
}

function textOf(units: bigint, scale: number): string | undefined {
  const digits = String(units < 0n ? -units : units).padStart(scale + 1, "0");
  const point = digits.length - scale;
  const text = `${units < 0n ? "-" : ""}${digits.slice(0, point)}${scale > 0 ? "." : ""}${digits.slice(point)}`;
  return decimalPattern.test(text) ? text : undefined;
}

/** The digits that JSON shows for a number, if a decimal can hold them. */
export function decimalOf(number: number): string | undefined {
  const [digits = "", exponent = "0"] = String(number).split("e");
  if (Number(exponent) > 0) return undefined;
  return textOf(unitsOf(digits, scaleOf(digits)), scaleOf(digits) - Number(exponent));
}

/** Undefined if the sum has too many digits. */
export function addDecimals(a: string, b: string): string | undefined {
  const scale = Math.max(scaleOf(a), scaleOf(b));
  return textOf(unitsOf(a, scale) + unitsOf(b, scale), scale);
}
