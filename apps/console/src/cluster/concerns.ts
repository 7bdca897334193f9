import { conditionOf, isCause } from "#protocol/conditions";
import type { RouterStatus } from "#protocol/router-status";
import type { Concern } from "../concern.ts";
import { duration } from "../wording.ts";

export type NodeStatus = RouterStatus["nodes"][number];

export const standings: Record<NodeStatus["standing"], { tone: "good" | "warn" | "bad"; meaning: string }> = {
  healthy: { tone: "good", meaning: "It answers promptly" },
  demoted: { tone: "warn", meaning: "It was slow, so other nodes are asked first" },
  draining: { tone: "warn", meaning: "It is shutting down" },
  unready: { tone: "bad", meaning: "It cannot use the journal" },
  down: { tone: "bad", meaning: "The router cannot reach it" },
  silent: { tone: "bad", meaning: "It has stopped answering" },
  barred: { tone: "bad", meaning: "It has auth off, and this router is public" },
};

export function clusterConcerns(status: RouterStatus | undefined): Concern[] {
  if (!status)
    return [{ label: "down", tone: "bad", subject: "The router", detail: "It does not answer this page" }];
  const found: Concern[] = [];
  const to = { view: "cluster" };
  for (const { id, standing, vitals } of status.nodes) {
    const subject = `Node ${id}`;
    const { tone, meaning } = standings[standing];
    if (tone !== "good") found.push({ label: standing, tone, subject, detail: meaning, to });
    if (vitals?.stoppedLogs) {
      const detail = `Quarantined or corrupt boards and realms: ${vitals.stoppedLogs}. Run lakefront doctor.`;
      found.push({ label: "quarantined", tone: "bad", subject, detail, to });
    }
    if (vitals?.archive && vitals.archive.lagMs > vitals.archive.lagMsMax) {
      const detail = `The objects trail the journal by ${duration(vitals.archive.lagMs)}`;
      found.push({ label: "behind", tone: "warn", subject, detail, to });
    }
  }
  for (const cause of new Set(status.nodes.flatMap(({ conditions = [] }) => conditions))) {
    const ids = status.nodes.filter(({ conditions }) => conditions?.includes(cause)).map(({ id }) => id);
    const { problem, remedy } = isCause(cause)
      ? conditionOf(cause)
      : { problem: cause, remedy: "run lakefront doctor" };
    found.push({
      label: cause,
      tone: "bad",
      subject: `On ${ids.join(", ")}`,
      detail: `${problem}: ${remedy}`,
      to,
    });
  }
  return found;
}
