import uPlot from "uplot";
import { roughly } from "../wording.ts";
import type { Interval } from "./interval.ts";
import type { Reading } from "./readings.ts";

export interface Line {
  label: string;
  /** A colour's name in page.css. */
  colour: string;
  read(interval: Interval): number | null;
}

const windowSecondsMin = 30;
const height = 150;

/** Read at each drawing, so that a plot follows a change between light and dark. */
function colourOf(name: string, alpha = ""): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + alpha;
}

const decadeOf = (value: number, round: (power: number) => number): number => 10 ** round(Math.log10(value));

const scales: Record<"linear" | "logarithmic", { scale: uPlot.Scale; axis: uPlot.Axis }> = {
  linear: { scale: { range: (_, _least, most) => [0, Math.max(4, (most ?? 0) * 1.1)] }, axis: {} },
  logarithmic: {
    scale: {
      distr: 3,
      range: (_, least, most) => [
        decadeOf(Math.min(least ?? 1, 1), Math.floor),
        decadeOf(Math.max(most ?? 1, 100), Math.ceil),
      ],
    },
    axis: {
      splits: (_, _axis, least, most) =>
        [0.1, 1, 10, 100, 1000, 10_000].filter((tick) => tick >= least && tick <= most),
      filter: (_, ticks) => ticks,
    },
  },
};

/** From the data itself, since uPlot widens the range of a single point to years. */
function timeRange({ data: [times] }: uPlot): [number, number] {
  const last = times[times.length - 1] ?? Date.now() / 1000;
  return [Math.min(times[0] ?? last, last - windowSecondsMin), last];
}

/** Covers the lines that lie at zero, or a healthy cluster would have a red one. */
function drawBaseline({ ctx, bbox }: uPlot): void {
  const thickness = 3 * devicePixelRatio;
  ctx.save();
  ctx.fillStyle = colourOf("line")();
  ctx.fillRect(bbox.left - 1, bbox.top + bbox.height - devicePixelRatio, bbox.width + 2, thickness);
  ctx.restore();
}

/** The last few minutes of some lines. Its legend has the latest values, or those under the pointer. */
export class Plot {
  readonly #lines: readonly Line[];
  readonly #plot: uPlot;
  readonly #resizes: ResizeObserver;

  constructor(box: HTMLElement, lines: readonly Line[], scale: keyof typeof scales = "linear") {
    const axis: uPlot.Axis = {
      stroke: colourOf("faint"),
      font: "11px system-ui, sans-serif",
      grid: { stroke: colourOf("line"), width: 1 },
      ticks: { show: false },
    };
    const options: uPlot.Options = {
      width: box.clientWidth,
      height,
      padding: [8, 24, 0, 0],
      cursor: { y: false, drag: { x: false }, sync: { key: "cluster" } },
      legend: { markers: { width: 0, fill: (_, series) => `var(--${lines[series - 1]?.colour})` } },
      scales: {
        x: { range: timeRange },
        y: scales[scale].scale,
      },
      axes: [
        { ...axis, size: 24, space: 90, values: "{HH}:{mm}:{ss}" },
        {
          ...axis,
          size: 42,
          space: 26,
          values: (_, ticks) => ticks.map((tick) => roughly(tick)),
          ...scales[scale].axis,
        },
      ],
      hooks: { draw: [drawBaseline] },
      series: [
        {},
        ...lines.map(
          ({ label, colour }): uPlot.Series => ({
            label,
            stroke: colourOf(colour),
            fill: colourOf(colour, "18"),
            width: 1.75,
            // A point with no neighbour has no line, and would not show at all.
            points: {
              size: 4,
              fill: colourOf(colour),
              filter: (plot, series) => lonePoints(plot.data[series]),
            },
            value: (plot, value, series, index) =>
              roughly(index === null ? plot.data[series]?.at(-1) : value),
          }),
        ),
      ],
    };
    this.#lines = lines;
    this.#plot = new uPlot(options, [[], ...lines.map(() => [])], box);
    this.#resizes = new ResizeObserver(() => this.#plot.setSize({ width: box.clientWidth, height }));
    this.#resizes.observe(box);
  }

  /** Where a reading has no interval, the lines have a gap. */
  show(readings: readonly Reading[]): void {
    this.#plot.setData([
      readings.map(({ seconds }) => seconds),
      ...this.#lines.map((line) => readings.map(({ interval }) => (interval ? line.read(interval) : null))),
    ]);
  }

  close(): void {
    this.#resizes.disconnect();
    this.#plot.destroy();
  }
}

function lonePoints(values: ArrayLike<number | null | undefined> = []): number[] {
  const has = (index: number): boolean => typeof values[index] === "number";
  return Array.from(values, (_, index) => index).filter((at) => has(at) && !has(at - 1) && !has(at + 1));
}
