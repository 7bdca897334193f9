import type { ReactNode } from "react";
import type { Realm } from "#client/index";
import { summaryOf } from "#client/transit/workflows/run";
import { phase } from "#protocol/transit/processes";
import { type Label, runStatus } from "#protocol/transit/runs";
import { useRead } from "../read.ts";
import { useRoute } from "../route.ts";
import { choicesOf, type Filter, Filters } from "../ui/filters.tsx";
import { Card, Heading, Link, Loaded } from "../ui/parts.tsx";
import { Pager, Table } from "../ui/table.tsx";
import { clipped, duration, moment, whole } from "../wording.ts";
import { Labels, nameOf, phaseName, Status } from "./names.tsx";

const limit = 50;
const hourMs = 3_600_000;
const spans = new Map([
  ["1h", hourMs],
  ["1d", 24 * hourMs],
  ["7d", 168 * hourMs],
]);

const runFilters: Filter[] = [
  { name: "workflow", label: "Workflow" },
  { name: "status", label: "Status", choices: choicesOf(runStatus.options) },
  { name: "labels", label: "Labels", hint: "tenant=acme, plan=pro", isWide: true },
  { name: "newer", label: "Newer than", choices: choicesOf([...spans.keys()]) },
  { name: "older", label: "Older than", choices: choicesOf([...spans.keys()]) },
];

const processFilters: Filter[] = [
  { name: "kind", label: "Kind" },
  { name: "prefix", label: "Key starts with", hint: "Needs a kind", isWide: true },
  { name: "phase", label: "Phase", choices: { ...choicesOf(phase.options), failed: "blocked" } },
];

function labelsOf(text = ""): Label[] {
  return text
    .split(",")
    .filter((part) => part.trim() !== "")
    .map((part) => {
      const [, name, value] = /^\s*([^=]+?)\s*=\s*(.+?)\s*$/.exec(part) ?? [];
      if (name === undefined || value === undefined) throw new Error("Write a label as name=value.");
      return { name, value };
    });
}

export function RunList({ realm }: { realm: Realm }): ReactNode {
  const route = useRoute();
  const page = useRead(["runs", route], async (signal) => {
    const now = await realm.time();
    const ago = (span = ""): number | null =>
      spans.has(span) ? Math.floor(now - (spans.get(span) ?? 0)) : null;
    const selector = {
      kind: route.workflow,
      status: runStatus.safeParse(route.status).data,
      labels: labelsOf(route.labels),
      started_after: ago(route.newer),
      started_before: ago(route.older),
      after: route.after,
      limit,
    };
    const { items, next } = (await realm.query("runs", selector, { signal })).body;
    return { runs: items.map(summaryOf), next, now };
  });
  return (
    <>
      <Heading title="Runs" />
      <Filters filters={runFilters} />
      <Card title="Newest first">
        <Loaded read={page}>
          {({ runs, next, now }) => (
            <>
              <Table
                items={runs}
                keyOf={({ pid }) => pid}
                empty={next ? "None on this page. The next may have some." : "No runs match."}
                columns={{
                  Run: ({ workflow, id }) => (
                    <Link to={{ workflow, run: id }}>{nameOf({ kind: workflow, key: id })}</Link>
                  ),
                  Status: ({ status }) => <Status status={status} />,
                  Started: ({ startedAt }) => moment(startedAt),
                  Duration: ({ startedAt, endedAt = now }) => duration(endedAt - startedAt),
                  Labels: ({ labels }) => <Labels labels={labels} />,
                  Reason: ({ reason = "" }) => clipped(reason, 200),
                }}
              />
              <Pager next={next} />
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}

export function ProcessList({ realm }: { realm: Realm }): ReactNode {
  const route = useRoute();
  const { kind, prefix, after } = route;
  const page = useRead(["processes", route], async () => {
    if (prefix && !kind) throw new Error("Give a kind too, to search by key.");
    return realm.inspect("processes", {
      kind,
      prefix,
      phase: phase.safeParse(route.phase).data,
      after,
      limit,
    });
  });
  return (
    <>
      <Heading title="Processes" />
      <Filters filters={processFilters} />
      <Card title="By kind and key">
        <Loaded read={page}>
          {({ items, next }) => (
            <>
              <Table
                items={items}
                keyOf={({ pid }) => pid}
                empty={next ? "None on this page. The next may have some." : "No processes match."}
                columns={{
                  Process: (each) => <Link to={{ pid: String(each.pid) }}>{nameOf(each)}</Link>,
                  Phase: (each) => <Status status={phaseName(each.phase)} />,
                  Inbox: ({ queued }) => whole(queued),
                  "Pending outputs": (each) => whole(each.pending_outputs),
                  Failure: ({ failure }) => clipped(failure ?? "", 200),
                }}
              />
              <Pager next={next} />
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}
