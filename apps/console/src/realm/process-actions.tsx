import type { ReactNode } from "react";
import type { OperationInput, ProcessInfo, Realm } from "#client/index";
import { typedJson } from "../typed-json.ts";
import { Ask } from "../ui/dialog.tsx";
import { processTarget, submitForm, useIsHeld } from "../writes/ledger.ts";
import { nameOf } from "./names.tsx";

interface Control {
  command: "retry" | "skip" | "suspend" | "resume" | "retire";
  label: string;
  phases: ProcessInfo["phase"][];
  meaning: string;
  isDangerous?: boolean;
}

const controls: Control[] = [
  { command: "retry", label: "Retry", phases: ["failed"], meaning: "The input that failed is tried again." },
  {
    command: "skip",
    label: "Skip",
    phases: ["failed"],
    meaning: "The input that failed is discarded for good, and the process goes on with the next.",
    isDangerous: true,
  },
  {
    command: "suspend",
    label: "Suspend",
    phases: ["ready"],
    meaning: "It takes no turn until it is resumed, and keeps its inputs.",
  },
  { command: "resume", label: "Resume", phases: ["suspended"], meaning: "It takes turns again." },
  {
    command: "retire",
    label: "Retire",
    phases: ["uninitialized", "ready", "suspended", "failed"],
    meaning: "It ends for good. Its queued inputs and its timers are discarded.",
    isDangerous: true,
  },
];

export function ProcessActions({ realm, process }: { realm: Realm; process: ProcessInfo }): ReactNode {
  const { pid, kind, key, phase } = process;
  const target = processTarget(realm.name, pid);
  const isHeld = useIsHeld(target);
  const name = nameOf(process);
  // With the revision that was shown, a skip cannot discard a later input that nobody has seen.
  const revision = phase === "failed" ? process.revision : null;
  function send(form: FormData, to: string): Promise<void> {
    const message = typedJson(String(form.get("message")), "The message");
    return submitForm(`Send to ${name}`, target, () =>
      realm.process(kind, to).send(message, { ifExists: true }),
    );
  }
  return (
    <div className="actions">
      {key !== null && phase !== "retired" && (
        <Ask
          label="Send…"
          title={`Send to ${name}`}
          action="Send"
          isDisabled={isHeld}
          onSubmit={(form) => send(form, key)}
        >
          <label>
            Message, as JSON
            <textarea name="message" rows={6} required spellCheck={false} />
          </label>
        </Ask>
      )}
      {controls
        .filter(({ phases }) => phases.includes(phase))
        .map(({ command, label, meaning, isDangerous }) => (
          <Ask
            key={command}
            label={`${label}…`}
            title={`${label} ${name}?`}
            action={label}
            isDangerous={isDangerous}
            isDisabled={isHeld}
            onSubmit={() =>
              submitForm(`${label} ${name}`, target, () =>
                realm.operate({ [command]: { pid, revision } } as OperationInput),
              )
            }
          >
            <p>{meaning}</p>
          </Ask>
        ))}
    </div>
  );
}
