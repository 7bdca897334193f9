import type { ReactNode } from "react";
import { clusterConcerns } from "./cluster/concerns.ts";
import { Nodes } from "./cluster/nodes.tsx";
import { Plots } from "./cluster/plots.tsx";
import { readings } from "./cluster/readings.ts";
import { findStoppedBoards } from "./cluster/stopped-boards.ts";
import { useRead } from "./read.ts";
import { surveyRealm } from "./realm/concerns.ts";
import { ResumeBridge } from "./realm/resume-bridge.tsx";
import { useSession } from "./session.ts";
import { useStore } from "./store.ts";
import { Badge, Card, Empty, Facts, Heading, Link } from "./ui/parts.tsx";
import { clipped, problem, whole } from "./wording.ts";

const surveyMs = 4000;
/** A search asks many boards. A change in the nodes' counts starts one sooner. */
const searchMs = 60_000;

/** The first page: whatever needs an operator, and then the cluster at a glance. */
export function Overview(): ReactNode {
  const { realm, client } = useSession();
  const latest = useStore(readings).at(-1);
  const survey = useRead(["survey"], async () => (realm ? surveyRealm(realm) : null), { everyMs: surveyMs });
  const stoppedLogs = (latest?.status?.nodes ?? []).reduce(
    (sum, { vitals }) => sum + (vitals?.stoppedLogs ?? 0),
    0,
  );
  const stoppedBoards = useRead(
    ["stopped boards", stoppedLogs],
    async (signal) => (stoppedLogs > 0 ? findStoppedBoards(client, signal) : []),
    { everyMs: searchMs, isStale: () => true },
  );
  const concerns = [
    ...(latest ? clusterConcerns(latest.status) : []),
    ...(stoppedBoards.data ?? []),
    ...(survey.data?.concerns ?? []),
  ];
  const counts = survey.data?.counts;
  const isKnown = latest && survey.data !== undefined;
  return (
    <>
      <Heading title="Overview" />
      <Card
        title="Needs attention"
        aside={concerns.length > 0 && <Badge tone="bad">{concerns.length}</Badge>}
      >
        <ul className="concerns">
          {concerns.map(({ label, tone, subject, detail, to, stopped }) => (
            <li key={JSON.stringify([label, subject, to])}>
              <Badge tone={tone}>{label}</Badge>
              {to ? <Link to={to}>{subject}</Link> : <strong>{subject}</strong>}
              <span className="faint">{clipped(detail, 400)}</span>
              {stopped && realm && <ResumeBridge realm={realm} name={subject} stopped={stopped} />}
            </li>
          ))}
        </ul>
        {concerns.length === 0 && (
          <Empty>{isKnown ? "Nothing is blocked, quarantined or behind." : "Looking…"}</Empty>
        )}
        {survey.error && <p className="faint">{problem(survey.error)}</p>}
        {stoppedBoards.error && (
          <p className="faint">Cannot name the quarantined boards: {problem(stoppedBoards.error)}</p>
        )}
        {!realm && (
          <p className="faint">Runs and processes are not checked. Give a realm's key under Access.</p>
        )}
      </Card>
      {counts && (
        <Card title={`Realm ${realm?.name}`}>
          <Facts
            facts={{
              Processes: whole(counts.processes),
              Runnable: whole(counts.runnable),
              Blocked: whole(counts.blocked),
              "Queued inputs": whole(counts.inputs),
              "Pending outputs": whole(counts.pending_outputs),
              Timers: whole(counts.timers),
            }}
          />
        </Card>
      )}
      <Nodes />
      <Plots />
    </>
  );
}
