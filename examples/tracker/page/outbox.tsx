import { useOutboxStatus, useWrite } from "lakefront/react";

export function SyncStatus() {
  const { pending, problem } = useOutboxStatus();
  const changes = `${pending.length} ${pending.length === 1 ? "change" : "changes"}`;
  const state = pending.length === 0 ? "saved" : problem ? "waiting" : "saving";
  return (
    <output className={`sync ${state}`} title={problem?.message}>
      {{ saved: "Saved", saving: "Saving…", waiting: `${changes} waiting` }[state]}
    </output>
  );
}

export function Failures() {
  const outbox = useWrite();
  const { failed } = useOutboxStatus();
  return (
    <div className="failures">
      {failed.map(({ key, outcome, error }) => (
        <p key={key} role="alert">
          <span>
            <strong>
              {outcome === "rejected" ? "A change was undone" : "A change may not have been saved"}
            </strong>
            {error.message}
          </span>
          <button type="button" className="close" aria-label="Dismiss" onClick={() => outbox.dismiss(key)}>
            ×
          </button>
        </p>
      ))}
    </div>
  );
}
