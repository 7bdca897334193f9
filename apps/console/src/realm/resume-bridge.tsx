import type { ReactNode } from "react";
import type { Client, Realm } from "#client/index";
import { resumePoint } from "#client/transit/resume-point";
import type { Bridge } from "#protocol/transit/bridges";
import type { BridgeAtStop } from "../concern.ts";
import { useSession } from "../session.ts";
import { Ask } from "../ui/dialog.tsx";
import { bridgeTarget, submitForm, useIsHeld } from "../writes/ledger.ts";

interface Props {
  realm: Realm;
  name: string;
  stopped: BridgeAtStop;
}

/** Where a board's cursor must move to, if anywhere. Throws if that skips changes and the operator has not agreed. */
async function cursorAfter(
  realm: Realm,
  client: Client,
  bridge: Bridge,
  maySkip: boolean,
): Promise<number | null> {
  if ("writes" in bridge || bridge.subscription.board === null) return null;
  const { name, board } = bridge.subscription;
  // The dialog may have been open for long, and a cursor that has since gone on must not be moved.
  const [cursor] = (await realm.query("cursors", { subscription: name, from: board, limit: 1 })).body.items;
  if (cursor?.board !== board || !cursor.stop) throw new Error(`Board ${board} is no longer stopped.`);
  const { after, loss } = await resumePoint(client, cursor);
  if (loss === null) return null;
  if (!maySkip) throw new Error(`Board ${cursor.board} stays stopped: ${loss}. To go on, skip what is lost.`);
  return after;
}

export function ResumeBridge({ realm, name, stopped }: Props): ReactNode {
  const { client } = useSession();
  const target = bridgeTarget(realm.name);
  const isHeld = useIsHeld(target);
  const { bridge, stop } = stopped;
  const isLoss = stop.cause === "history_lost";
  async function resume(form: FormData): Promise<void> {
    const after = await cursorAfter(realm, client, bridge, form.has("skip"));
    await submitForm(`Resume: ${name}`, target, () => realm.command({ resume_bridge: { bridge, after } }));
  }
  return (
    <Ask
      label="Resume…"
      title={`${name}: resume?`}
      action="Resume"
      isDangerous={isLoss}
      isDisabled={isHeld}
      onSubmit={resume}
    >
      <p>{stop.detail}</p>
      {isLoss && (
        <p>
          Resuming accepts the loss, and cannot undo it. Writes that a board lost are not sent again, and
          turns that the realm lost may write a second time.
        </p>
      )}
      {"subscription" in bridge && bridge.subscription.board !== null && (
        <label className="check">
          <input type="checkbox" name="skip" /> Skip the changes that the board no longer has
        </label>
      )}
    </Ask>
  );
}
