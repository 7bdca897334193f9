import type { ReactNode } from "react";
import { useStore } from "../store.ts";
import { Badge, Card, Heading } from "../ui/parts.tsx";
import { Table } from "../ui/table.tsx";
import { duration, roughly } from "../wording.ts";
import type { NodeStatus } from "./concerns.ts";
import { CostliestBoards } from "./costs.tsx";
import { Nodes } from "./nodes.tsx";
import { Plots } from "./plots.tsx";
import { readings } from "./readings.ts";

function storeHealth({ conditions }: NodeStatus, prefix: string): ReactNode {
  if (!conditions) return <Badge tone="plain">unknown</Badge>;
  const faults = conditions.filter((cause) => cause.startsWith(prefix));
  return faults.length > 0 ? (
    <Badge tone="bad">{faults.join(", ")}</Badge>
  ) : (
    <Badge tone="good">no fault</Badge>
  );
}

function archiveLag({ vitals }: NodeStatus): ReactNode {
  if (!vitals) return "–";
  if (!vitals.archive) return "The objects lie in the journal";
  return `${duration(vitals.archive.lagMs)}, of ${duration(vitals.archive.lagMsMax)} allowed`;
}

export function ClusterPage(): ReactNode {
  const nodes = useStore(readings).at(-1)?.status?.nodes ?? [];
  return (
    <>
      <Heading title="Cluster" />
      <Nodes />
      <Card title="Journal and object store" aside={<span className="faint">As each node sees them</span>}>
        <Table
          items={nodes}
          keyOf={({ address }) => address}
          empty="The router has not answered."
          columns={{
            Node: ({ id }) => id,
            Journal: (node) => storeHealth(node, "journal_"),
            "Latest check": ({ vitals }) => roughly(vitals?.journalMs, " ms"),
            Objects: (node) => storeHealth(node, "objects_"),
            "Archive lag": archiveLag,
            "Quarantined or corrupt": ({ vitals }) => roughly(vitals?.stoppedLogs),
          }}
        />
      </Card>
      <CostliestBoards />
      <Plots />
    </>
  );
}
