import type { ReactNode } from "react";
import { useStore } from "../store.ts";
import { Ask } from "../ui/dialog.tsx";
import { Badge, type Tone } from "../ui/parts.tsx";
import { clipped } from "../wording.ts";
import { dismiss, type Entry, ledger, settle } from "./ledger.ts";

const tones: Record<Entry["state"], Tone> = {
  sending: "info",
  accepted: "good",
  rejected: "bad",
  uncertain: "warn",
};

function Doubt({ entry }: { entry: Entry }): ReactNode {
  return (
    <>
      <p>
        It may have been applied, or still may be. Until it is settled, this tab makes no other write to{" "}
        {entry.target}.
      </p>
      <div className="actions">
        {(entry.write || entry.pending) && (
          <button type="button" className="primary" onClick={() => settle(entry, "send")}>
            Send the same again
          </button>
        )}
        {entry.write && (
          <button
            type="button"
            title="Finds its outcome, or makes sure that it is never applied"
            onClick={() => settle(entry, "resolve")}
          >
            Resolve
          </button>
        )}
        <Ask
          label="Forget…"
          title="Forget this write?"
          action="Forget it"
          isDangerous
          onSubmit={() => dismiss(entry)}
        >
          <p>That does not take it back. It may still be applied, so making it again could apply it twice.</p>
        </Ask>
      </div>
    </>
  );
}

/** The outcomes of this tab's writes, on every view. */
export function Tray(): ReactNode {
  return (
    <section className="tray" aria-label="Writes" aria-live="polite">
      {useStore(ledger).map((entry) => (
        <article key={entry.id} data-tone={tones[entry.state]}>
          <header>
            <Badge tone={tones[entry.state]}>{entry.state}</Badge>
            <strong>{clipped(entry.what, 120)}</strong>
            {(entry.state === "accepted" || entry.state === "rejected") && (
              <button type="button" className="quiet" aria-label="Dismiss" onClick={() => dismiss(entry)}>
                ×
              </button>
            )}
          </header>
          <p className="faint">
            {entry.state === "rejected" && "Never applied. "}
            {clipped(entry.detail, 400)}
          </p>
          {entry.state === "uncertain" && <Doubt entry={entry} />}
        </article>
      ))}
    </section>
  );
}
