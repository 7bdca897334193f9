import { type ReactNode, useEffect, useRef } from "react";
import { useStore } from "../store.ts";
import { Card } from "../ui/parts.tsx";
import { roughly } from "../wording.ts";
import { type Line, Plot } from "./plot.ts";
import { readings } from "./readings.ts";

const latency: Line[] = [
  { label: "p50", colour: "blue", read: (interval) => interval.latencyMs(0.5) },
  { label: "p99", colour: "violet", read: (interval) => interval.latencyMs(0.99) },
];
const copies = (
  [
    ["hedge", "amber"],
    ["rescue", "violet"],
    ["failover", "red"],
  ] as const
).map(
  ([label, colour]): Line => ({
    label,
    colour,
    read: (interval) => interval.rate((status) => status.copies[label]),
  }),
);
const requests = (
  [
    ["settled", "green"],
    ["refused", "amber"],
    ["uncertain", "red"],
  ] as const
).map(
  ([label, colour]): Line => ({
    label,
    colour,
    read: (interval) => interval.rate((status) => status.requests.outcomes[label]),
  }),
);

function Chart({ lines, scale }: { lines: Line[]; scale?: "logarithmic" }): ReactNode {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const plot = new Plot(box.current as HTMLElement, lines, scale);
    plot.show(readings.get());
    const stop = readings.subscribe(() => plot.show(readings.get()));
    return () => {
      stop();
      plot.close();
    };
  }, [lines, scale]);
  return <div ref={box} />;
}

export function Plots(): ReactNode {
  const hedging = useStore(readings).at(-1)?.status?.hedging;
  const budget =
    hedging?.enabled === false
      ? "off"
      : `copies a second · ${roughly(hedging && Math.floor(hedging.hedgesLeft))} in the budget`;
  return (
    <div className="columns plots">
      <Card title="Latency" aside={<span className="faint">ms, at this router</span>}>
        <Chart lines={latency} scale="logarithmic" />
      </Card>
      <Card title="Hedging" aside={<span className="faint">{budget}</span>}>
        <Chart lines={copies} />
      </Card>
      <Card title="Requests" aside={<span className="faint">a second, by label</span>}>
        <Chart lines={requests} />
      </Card>
    </div>
  );
}
