import type { ReactNode } from "react";
import { useStore } from "../store.ts";
import { Badge, Card, Facts, type Tone } from "../ui/parts.tsx";
import { roughly, whole } from "../wording.ts";
import { standings } from "./concerns.ts";
import { type Reading, readings } from "./readings.ts";

function healthOf(latest: Reading | undefined): [text: string, tone: Tone] {
  if (!latest) return ["Connecting", "plain"];
  if (!latest.status) return ["The router does not answer", "bad"];
  const { nodes } = latest.status;
  const healthy = nodes.filter(({ standing }) => standing === "healthy").length;
  const text = `${healthy} of ${nodes.length} nodes healthy`;
  if (healthy === nodes.length) return [text, "good"];
  return [text, healthy > 0 ? "warn" : "bad"];
}

export function Health(): ReactNode {
  const [text, tone] = healthOf(useStore(readings).at(-1));
  return (
    <p id="health" role="status">
      <Badge tone={tone}>{text}</Badge>
    </p>
  );
}

export function Nodes(): ReactNode {
  const { status, interval } = useStore(readings).at(-1) ?? {};
  return (
    <div className="columns" id="nodes">
      {status?.nodes.map(({ id, address, standing, latency, racesLost }) => (
        <Card
          key={address}
          title={id}
          aside={
            <>
              <span className="faint">{address}</span>
              <Badge tone={standings[standing].tone}>{standing}</Badge>
            </>
          }
        >
          <Facts
            facts={{
              "Served/s": roughly(
                interval?.rate(({ nodes }) => nodes.find((node) => node.address === address)?.served),
              ),
              p50: roughly(latency.p50Ms, " ms"),
              p99: roughly(latency.p99Ms, " ms"),
              "Races lost": whole(racesLost),
            }}
          />
        </Card>
      ))}
    </div>
  );
}
