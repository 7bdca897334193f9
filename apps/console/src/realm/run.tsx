import type { ReactNode } from "react";
import type { Realm, RunSummary } from "#client/index";
import { retryOf } from "#client/transit/workflows/run";
import { pollMs, useRead } from "../read.ts";
import { typedJson } from "../typed-json.ts";
import { Ask } from "../ui/dialog.tsx";
import { Card, Facts, Heading, JsonText, Link, Loaded, Notice } from "../ui/parts.tsx";
import { duration, moment } from "../wording.ts";
import { processTarget, submitForm, useIsHeld } from "../writes/ledger.ts";
import { Labels, nameOf, Status } from "./names.tsx";
import { Inbox } from "./process.tsx";
import { Timeline } from "./timeline.tsx";

interface Props {
  realm: Realm;
  run: RunSummary;
}

/** The whole history is read each time, so the longer that took, the longer it is kept. */
const restFactor = 20;

const retryMeanings: Partial<Record<RunSummary["status"], string>> = {
  stuck:
    "This only ends the backoff of its steps. A stuck run needs a worker or a bridge that can serve it, and then goes on by itself.",
  blocked: "The run is replayed from its history. Deploy the mended code first, or it blocks again.",
  suspended: "The run goes on. If a restore suspended it, steps that were lost may run a second time.",
};

function Actions({ realm, run }: Props): ReactNode {
  const { pid, workflow, id } = run;
  const target = processTarget(realm.name, pid);
  const isHeld = useIsHeld(target);
  const name = nameOf({ kind: workflow, key: id });
  const retry = retryOf(run);
  if (!retry) return null;
  function signal(form: FormData): Promise<void> {
    const [signalName, text] = [String(form.get("name")), String(form.get("value")).trim()];
    const value = text === "" ? undefined : typedJson(text, "The value");
    return submitForm(`Signal ${signalName} to ${name}`, target, () =>
      realm.workflow(workflow, id).signal(signalName, value),
    );
  }
  return (
    <div className="actions">
      <Ask label="Signal…" title={`Signal ${name}`} action="Send" isDisabled={isHeld} onSubmit={signal}>
        <label>
          Name
          <input name="name" required autoComplete="off" />
        </label>
        <label>
          Value, as JSON
          <textarea name="value" rows={5} spellCheck={false} />
        </label>
      </Ask>
      <Ask
        label="Retry…"
        title={`Retry ${name}?`}
        action="Retry"
        isDisabled={isHeld}
        onSubmit={() => submitForm(`Retry ${name}`, target, () => realm.operate(retry))}
      >
        <p>{retryMeanings[run.status] ?? "Steps that are waiting between attempts are tried now."}</p>
      </Ask>
      <Ask
        label="Cancel…"
        title={`Cancel ${name}?`}
        action="Cancel the run"
        isDangerous
        isDisabled={isHeld || run.cancelRequested}
        onSubmit={() =>
          submitForm(`Cancel ${name}`, target, () => realm.operate({ cancel: { run: { pid } } }))
        }
      >
        <p>
          Its pending steps get no further attempt, and its code may then compensate. This cannot be taken
          back.
        </p>
      </Ask>
    </div>
  );
}

function Steps({ realm, run, now }: Props & { now: number }): ReactNode {
  const history = useRead(
    ["steps", run.pid, run.endedAt],
    async () => {
      const began = Date.now();
      const steps = await realm.workflow(run.workflow, run.id).history();
      return { steps, dueAt: Date.now() + restFactor * (Date.now() - began) };
    },
    {
      everyMs: pollMs / 2,
      isStale: ({ dueAt }) => run.endedAt === undefined && Date.now() >= dueAt - pollMs,
    },
  );
  return (
    <Card title="Steps">
      <Loaded read={history}>{({ steps }) => <Timeline run={run} steps={steps} now={now} />}</Loaded>
    </Card>
  );
}

function Input({ realm, run }: Props): ReactNode {
  const input = useRead(
    ["input", run.pid],
    async () => ({ value: await realm.workflow(run.workflow, run.id).input() }),
    { isStale: ({ value }) => value === undefined && run.endedAt === undefined },
  );
  return (
    <Card title="Input">
      <Loaded read={input}>{({ value }) => <JsonText value={value} />}</Loaded>
    </Card>
  );
}

function Result({ realm, run }: Props): ReactNode {
  const result = useRead(
    ["result", run.pid],
    () => realm.workflow(run.workflow, run.id).result({ timeoutMs: pollMs }),
    {
      isStale: ({ outcome }) => outcome === "waiting",
    },
  );
  return (
    <Card title="Result">
      <Loaded read={result}>
        {(data) => <JsonText value={data.outcome === "completed" ? data.value : data} />}
      </Loaded>
    </Card>
  );
}

export function RunPage({ realm, workflow, id }: { realm: Realm; workflow: string; id: string }): ReactNode {
  const read = useRead(["run", workflow, id], async () => ({
    run: await realm.workflow(workflow, id).info(),
    now: await realm.time(),
  }));
  const found = read.data?.run;
  return (
    <>
      <Heading title={nameOf({ kind: workflow, key: id })} above={<Link to={{ view: "runs" }}>Runs</Link>}>
        {found && (
          <>
            <Status status={found.status} />
            <Labels labels={found.labels} />
            <Actions realm={realm} run={found} />
          </>
        )}
      </Heading>
      <Loaded read={read}>
        {({ run, now }) =>
          !run ? (
            <Notice tone="warn">No such run is kept.</Notice>
          ) : (
            <>
              {run.reason && <Notice tone={run.status === "blocked" ? "bad" : "warn"}>{run.reason}</Notice>}
              {run.cancelRequested && !run.endedAt && (
                <Notice tone="warn">It has been asked to cancel.</Notice>
              )}
              <Card title="Run">
                <Facts
                  facts={{
                    Started: moment(run.startedAt),
                    Ended: run.endedAt && moment(run.endedAt),
                    Duration: duration((run.endedAt ?? now) - run.startedAt),
                    Process: <Link to={{ pid: String(run.pid) }}>{run.pid}</Link>,
                    Parent: run.parent && (
                      <Link to={{ workflow: run.parent.workflow, run: run.parent.id }}>{run.parent.id}</Link>
                    ),
                  }}
                />
              </Card>
              <Input realm={realm} run={run} />
              <Steps realm={realm} run={run} now={now} />
              {run.endedAt === undefined && run.status !== "running" && <Inbox realm={realm} pid={run.pid} />}
              {run.endedAt !== undefined && <Result realm={realm} run={run} />}
            </>
          )
        }
      </Loaded>
    </>
  );
}
