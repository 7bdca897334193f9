import type { Run } from "./load/loops.ts";

const [width, height] = [820, 360];
const [left, right, top, bottom] = [64, width - 16, 44, height - 40];
const colours = ["#c2410c", "#7c3aed", "#0369a1", "#94a3b8"];
const sliceSeconds = 0.1;
const decades = 4;

function worstBySlice({ perSecond, latenciesMs }: Run): number[] {
  const worst: number[] = [];
  for (const [n, ms] of latenciesMs.entries()) {
    const slice = Math.floor(n / perSecond / sliceSeconds);
    worst[slice] = Math.max(worst[slice] ?? 0, ms);
  }
  return worst;
}

/** An SVG of the longest wait among the writes that were due in each tenth of a second. */
export function plotWaits(
  series: Record<string, Run>,
  marks: Record<string, number>,
  seconds: number,
): string {
  const x = (second: number): number => Math.round(left + ((right - left) * second) / seconds);
  const y = (ms: number): number =>
    Math.round(bottom - ((bottom - top) * Math.log10(Math.max(ms, 1))) / decades);
  const text = (atX: number, atY: number, words: string, attributes = ""): string =>
    `<text x="${atX}" y="${atY}" ${attributes}>${words}</text>`;

  const parts = [`<rect width="${width}" height="${height}" fill="#fff"/>`];
  for (let ms = 1; ms <= 10 ** decades; ms *= 10) {
    parts.push(`<path d="M${left} ${y(ms)}H${right}" stroke="#e2e8f0"/>`);
    parts.push(text(left - 8, y(ms) + 4, ms < 1000 ? `${ms} ms` : `${ms / 1000} s`, 'text-anchor="end"'));
  }
  for (let second = 0; second <= seconds; second += 2) {
    parts.push(text(x(second), bottom + 20, `${second} s`, 'text-anchor="middle"'));
  }
  for (const [name, second] of Object.entries(marks)) {
    parts.push(`<path d="M${x(second)} ${top}V${bottom}" stroke="#64748b" stroke-dasharray="4"/>`);
    parts.push(text(x(second) + 6, bottom - 6, name));
  }
  for (const [index, [name, run]] of Object.entries(series).entries()) {
    const points = worstBySlice(run).map((ms, slice) => `${x(slice * sliceSeconds)},${y(ms)}`);
    parts.push(
      `<polyline points="${points.join(" ")}" fill="none" stroke="${colours[index]}" stroke-width="1.5"/>`,
    );
    parts.push(text(left + index * 190, 22, `━ ${name}`, `fill="${colours[index]}"`));
  }
  const frame = `viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13" fill="#334155"`;
  const title = "<title>The longest wait for a write in each tenth of a second</title>";
  return `<svg xmlns="http://www.w3.org/2000/svg" ${frame}>\n${title}\n${parts.join("\n")}\n</svg>\n`;
}
