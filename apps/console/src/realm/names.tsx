import type { ReactNode } from "react";
import { Badge, type Tone } from "../ui/parts.tsx";

const tones: Record<string, Tone> = {
  running: "info",
  pending: "info",
  ready: "good",
  completed: "good",
  stuck: "warn",
  suspended: "warn",
  unknown: "warn",
  blocked: "bad",
  failed: "bad",
};

export function toneOf(status: string): Tone {
  return tones[status] ?? "plain";
}

/** Of a run, a step or a process. */
export function Status({ status }: { status: string }): ReactNode {
  return <Badge tone={toneOf(status)}>{status}</Badge>;
}

/** The protocol's `failed` process is only blocked, unlike a failed run. */
export function phaseName(phase: string): string {
  return phase === "failed" ? "blocked" : phase;
}

export function nameOf({ kind, key }: { kind: string; key: string | null }): string {
  return key === null ? kind : `${kind} / ${key}`;
}

export function Labels({ labels }: { labels: Readonly<Record<string, string>> }): ReactNode {
  return Object.entries(labels).map(([name, value]) => (
    <Badge key={name} tone="plain">
      {name}={value}
    </Badge>
  ));
}
