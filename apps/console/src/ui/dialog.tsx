import { type ReactNode, useEffect, useRef, useState } from "react";
import { problem } from "../wording.ts";
import { Notice } from "./parts.tsx";

interface DialogProps {
  title: string;
  /** The label of the button that submits. */
  action: string;
  isDangerous?: boolean | undefined;
  isDisabled?: boolean;
  /** What it throws is shown, and the dialog stays open. */
  onSubmit(form: FormData): void | Promise<void>;
  onClose(): void;
  children: ReactNode;
}

/** A modal form. The browser holds the focus in it, closes it on Escape and gives the focus back. */
export function Dialog({
  title,
  action,
  isDangerous,
  isDisabled,
  onSubmit,
  onClose,
  children,
}: DialogProps): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [fault, setFault] = useState<string>();
  const [isBusy, setBusy] = useState(false);
  useEffect(() => dialog.current?.showModal(), []);
  async function submit(form: HTMLFormElement): Promise<void> {
    setBusy(true);
    try {
      await onSubmit(new FormData(form));
      dialog.current?.close();
    } catch (error) {
      setFault(problem(error));
      setBusy(false);
    }
  }
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy) void submit(event.currentTarget);
        }}
      >
        <h2>{title}</h2>
        {children}
        {fault && <Notice tone="bad">{fault}</Notice>}
        <footer>
          <button type="button" onClick={() => dialog.current?.close()}>
            Close
          </button>
          <button
            type="submit"
            className={isDangerous ? "danger" : "primary"}
            disabled={isDisabled}
            aria-busy={isBusy}
          >
            {action}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

/** A button that asks before it acts. What it asks and does is fixed when it is pressed. */
export function Ask({
  label,
  isDisabled,
  ...asking
}: Omit<DialogProps, "onClose"> & { label: string }): ReactNode {
  const [asked, setAsked] = useState<typeof asking>();
  return (
    <>
      <button type="button" disabled={isDisabled} onClick={() => setAsked(asking)}>
        {label}
      </button>
      {asked && <Dialog {...asked} onClose={() => setAsked(undefined)} />}
    </>
  );
}
