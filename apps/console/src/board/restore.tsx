import { type ReactNode, useState } from "react";
import type { Board } from "#client/index";
import { useRead } from "../read.ts";
import { go } from "../route.ts";
import { Dialog } from "../ui/dialog.tsx";
import { Badge, Loaded, Notice } from "../ui/parts.tsx";
import { Table } from "../ui/table.tsx";
import { whole } from "../wording.ts";
import { boardTarget, submitForm, useIsHeld } from "../writes/ledger.ts";
import { Difference } from "./difference.tsx";
import { planRestore, type RestorePlan } from "./restore-plan.ts";
import type { EntityShape } from "./shape.ts";

interface Props {
  board: Board;
  /** A seq and never a time, which could come to mean another moment than the one shown. */
  seq: number;
}

function partsOf(entity: EntityShape | undefined): string[] {
  const { columns = [], indexes = [] } = entity ?? {};
  return [
    ...columns.map(({ name, type }) => `${name} (${type})`),
    ...indexes.map(({ name }) => `index ${name}`),
  ];
}

function schemaChange({ now, restored }: RestorePlan["entities"][number]): string {
  if (!now || !restored) return now ? "The entity goes" : "The entity comes back";
  const [before, after] = [partsOf(now), partsOf(restored)];
  const lost = before.filter((part) => !after.includes(part)).map((part) => `loses ${part}`);
  const gained = after.filter((part) => !before.includes(part)).map((part) => `gets ${part}`);
  return [...lost, ...gained].join(", ") || "Same columns and indexes";
}

function Plan({ plan }: { plan: RestorePlan }): ReactNode {
  return (
    <>
      <p>
        This undoes every change up to the present seq {plan.head}, and any that come before the restore ends.
        Policies stay as they are today.
      </p>
      <Table
        items={plan.entities}
        keyOf={({ name }) => name}
        empty="There are no entities, now or then."
        columns={{
          Entity: ({ name }) => name,
          "Rows now": ({ now }) => whole(now?.rowCount ?? 0),
          "Rows after": ({ restored }) => whole(restored?.rowCount ?? 0),
          Schema: schemaChange,
        }}
      />
      <Table
        items={plan.rows}
        keyOf={({ entity, id }) => JSON.stringify([entity, id])}
        empty="No row was found to differ."
        columns={{
          Row: ({ entity, id }) => `${entity} / ${id}`,
          Will: ({ now, restored }) =>
            restored ? (
              <Badge tone={now ? "info" : "good"}>{now ? "change" : "come back"}</Badge>
            ) : (
              <Badge tone="bad">go</Badge>
            ),
          Values: ({ now, restored }) => <Difference before={now} after={restored} />,
        }}
      />
      {!plan.isWhole && <Notice tone="warn">More rows may change than are listed here.</Notice>}
    </>
  );
}

function Confirmation({ board, seq, onClose }: Props & { onClose(): void }): ReactNode {
  const id = board.boardId;
  const plan = useRead(["restore", id, seq], (signal) => planRestore(board, seq, signal), {
    isStale: () => false,
  });
  const [typed, setTyped] = useState("");
  async function restore(): Promise<void> {
    await submitForm(`Restore ${id} to seq ${seq}`, boardTarget(id), () => board.restore({ at: seq }));
    go({ board: id });
  }
  return (
    <Dialog
      title={`Restore ${id} to seq ${seq}?`}
      action="Restore"
      isDangerous
      onSubmit={restore}
      onClose={onClose}
      isDisabled={typed !== id || !plan.data || plan.isFetching || plan.error !== null}
    >
      <Loaded read={plan}>{(data) => <Plan plan={data} />}</Loaded>
      <label>
        Type the board's id to confirm
        <input
          value={typed}
          autoComplete="off"
          autoCapitalize="off"
          onChange={({ target }) => setTyped(target.value)}
        />
      </label>
    </Dialog>
  );
}

export function Restore({ board, seq }: Props): ReactNode {
  const [asked, setAsked] = useState<number>();
  return (
    <>
      <button type="button" disabled={useIsHeld(boardTarget(board.boardId))} onClick={() => setAsked(seq)}>
        Restore to here…
      </button>
      {asked !== undefined && <Confirmation board={board} seq={asked} onClose={() => setAsked(undefined)} />}
    </>
  );
}
