import type { ReactNode } from "react";
import { type Realm, ValueError } from "#client/index";
import { internals } from "#client/transit/realm";
import type { Origin } from "#protocol/transit/processes";
import { useRead } from "../read.ts";
import { useRoute } from "../route.ts";
import { Card, Facts, Heading, JsonText, Link, Loaded, Notice } from "../ui/parts.tsx";
import { Pager, Table } from "../ui/table.tsx";
import { clipped, moment, whole } from "../wording.ts";
import { nameOf, phaseName, Status } from "./names.tsx";
import { ProcessActions } from "./process-actions.tsx";

interface Props {
  realm: Realm;
  pid: number;
}

const inputsAtOnce = 20;
const limit = 64;

/** A value is opaque to the realm, so one that is not JSON is shown as its bytes. */
function Value({ realm, hex }: { realm: Realm; hex: string }): ReactNode {
  const read = useRead(
    ["value", hex],
    async () => {
      try {
        return { value: await realm[internals].operations.values.decode(hex, "the value") };
      } catch (error) {
        if (error instanceof ValueError) return { bytes: hex };
        throw error;
      }
    },
    { isStale: () => false },
  );
  return (
    <Loaded read={read}>
      {({ value, bytes }) => (bytes ? <pre>0x{clipped(bytes, 2000)}</pre> : <JsonText value={value} />)}
    </Loaded>
  );
}

function senderOf(origin: Origin): ReactNode {
  if ("external" in origin) return `principal ${origin.external.principal}`;
  if ("process" in origin)
    return <Link to={{ pid: String(origin.process.pid) }}>{nameOf(origin.process)}</Link>;
  if ("timer" in origin) return `timer ${origin.timer.name}`;
  if ("effect" in origin) return `effect ${origin.effect.name}, ${origin.effect.status}`;
  return Object.keys(origin).join().replace("_", " ");
}

/** Without `end`, it shows the first inputs and has no pages. */
export function Inbox({ realm, pid, end = 0 }: Props & { end?: number }): ReactNode {
  const after = Number(useRoute().after) || 0;
  const from = end > 0 ? after : 0;
  const read = useRead(
    ["inbox", pid, from],
    async () => (await realm.query("inputs", { pid, from, limit: inputsAtOnce })).body.inputs,
  );
  const next = (read.data?.at(-1)?.number ?? end) + 1;
  return (
    <Card title="Inbox">
      <Loaded read={read}>
        {(inputs) => (
          <Table
            items={inputs}
            keyOf={({ number }) => number}
            empty="Nothing is queued."
            columns={{
              Input: ({ number }) => number,
              From: ({ origin }) => senderOf(origin),
              Value: ({ value }) => <Value realm={realm} hex={value} />,
            }}
          />
        )}
      </Loaded>
      {(from > 0 || next < end) && <Pager next={next < end ? String(next) : undefined} />}
    </Card>
  );
}

function Awaited({ realm, pid }: Props): ReactNode {
  const timers = useRead(["timers", pid], () => realm.inspect("timers", { pid, limit }));
  const outputs = useRead(["outputs", pid], () => realm.inspect("outputs", { pid, limit }));
  const more = <span className="faint">The first {limit}</span>;
  return (
    <div className="columns">
      <Card title="Timers" aside={timers.data?.next && more}>
        <Loaded read={timers}>
          {({ items }) => (
            <Table
              items={items}
              keyOf={({ name, principal }) => `${principal} ${name}`}
              empty="No timer is set."
              columns={{
                Timer: ({ name }) => name,
                Due: (timer) => moment(timer.due_at),
                "Set by": ({ principal }) => (principal === null ? "itself" : `principal ${principal}`),
              }}
            />
          )}
        </Loaded>
      </Card>
      <Card title="Outputs" aside={outputs.data?.next && more}>
        <Loaded read={outputs}>
          {({ items }) => (
            <Table
              items={items}
              keyOf={({ id }) => id}
              empty="None is pending, or was lately."
              columns={{
                Output: ({ id }) => id,
                To: ({ target }) => <code>{JSON.stringify(target)}</code>,
                Status: ({ status }) => <Status status={status} />,
              }}
            />
          )}
        </Loaded>
      </Card>
    </div>
  );
}

export function ProcessPage({ realm, pid }: Props): ReactNode {
  const read = useRead(["process", pid], () => realm.inspect("process", { pid }));
  const process = read.data?.process;
  return (
    <>
      <Heading
        title={process ? nameOf(process) : `Process ${pid}`}
        above={<Link to={{ view: "processes" }}>Processes</Link>}
      >
        {process && (
          <>
            <Status status={phaseName(process.phase)} />
            <ProcessActions realm={realm} process={process} />
          </>
        )}
      </Heading>
      <Loaded read={read}>
        {(found) =>
          !found || !process ? (
            <Notice tone="warn">No such process is kept.</Notice>
          ) : (
            <>
              {process.failure !== null && (
                <Notice tone="bad">
                  Blocked on input {process.next_input}: {process.failure}
                </Notice>
              )}
              <Card title="Process">
                <Facts
                  facts={{
                    PID: pid,
                    Revision: whole(process.revision),
                    "Next input": whole(process.next_input),
                    Queued: whole(process.queued),
                    "Pending outputs": whole(process.pending_outputs),
                  }}
                />
              </Card>
              <div className="columns">
                <Card title="State">
                  <Value realm={realm} hex={found.state} />
                </Card>
                <Inbox realm={realm} pid={pid} end={process.next_input + process.queued} />
              </div>
              <Awaited realm={realm} pid={pid} />
            </>
          )
        }
      </Loaded>
    </>
  );
}
