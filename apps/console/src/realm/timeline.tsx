import { type ReactNode, useState } from "react";
import type { HistoryStep, RunSummary } from "#client/index";
import { useRoute } from "../route.ts";
import { Empty, Facts, JsonText } from "../ui/parts.tsx";
import { Pager } from "../ui/table.tsx";
import { clipped, counted, duration, moment } from "../wording.ts";
import { WriteDetails, WriteSummary } from "./board-step.tsx";
import { Status, toneOf } from "./names.tsx";

const stepsAtOnce = 100;

interface StepProps {
  step: HistoryStep;
  /** The times at the ends of the track. */
  from: number;
  to: number;
}

function Step({ step, from, to }: StepProps): ReactNode {
  const { name, occurrence, type, status, startedAt, endedAt = to, attempts, errors } = step;
  const board = type === "board" ? step.target : undefined;
  const [isOpen, setOpen] = useState(false);
  const share = (ms: number): string => `${Math.min(100, Math.max(0, (100 * ms) / Math.max(1, to - from)))}%`;
  return (
    <li data-tone={toneOf(status)}>
      <button type="button" className="line step" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        <span className="subject">
          {name}
          {occurrence > 1 && `#${occurrence}`} <small>{type}</small>
        </span>
        <Status status={status} />
        <span className="track">
          <span
            className="bar"
            style={{ left: share(startedAt - from), width: share(endedAt - startedAt) }}
          />
          {errors.map(({ attempt, at }) => (
            <span key={attempt} className="miss" style={{ left: share(at - from) }} />
          ))}
        </span>
        <small>
          {duration(endedAt - startedAt)}
          {attempts > 1 && ` · ${counted(attempts, "attempt")}`}
        </small>
      </button>
      {board && <WriteSummary step={step} />}
      {(isOpen ? errors : errors.slice(-1)).map(({ attempt, at, message }) => (
        <p key={attempt} className="attempt">
          {attempt > 0 && `Attempt ${attempt}, `}
          {moment(at)}: {clipped(message, 1000)}
        </p>
      ))}
      {isOpen && (
        <>
          <Facts
            facts={{
              Began: moment(startedAt),
              Ended: step.endedAt && moment(step.endedAt),
              Target: board ? undefined : step.target,
              Trace: step.traceparent,
            }}
          />
          {board ? (
            <WriteDetails step={step} board={board} />
          ) : (
            status === "completed" && <JsonText value={step.result} />
          )}
        </>
      )}
    </li>
  );
}

export function Timeline({
  run,
  steps,
  now,
}: {
  run: RunSummary;
  steps: HistoryStep[];
  now: number;
}): ReactNode {
  const start = Number(useRoute().after) || 0;
  const end = start + stepsAtOnce;
  if (steps.length === 0) return <Empty>It has begun no step.</Empty>;
  return (
    <>
      <ol className="events">
        {steps.slice(start, end).map((step) => (
          <Step
            key={`${step.name}#${step.occurrence}`}
            step={step}
            from={run.startedAt}
            to={run.endedAt ?? now}
          />
        ))}
      </ol>
      {steps.length > stepsAtOnce && (
        <Pager next={end < steps.length ? String(end) : undefined}>{counted(steps.length, "step")}</Pager>
      )}
    </>
  );
}
