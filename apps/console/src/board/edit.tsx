import type { ReactNode } from "react";
import type { Board, Row } from "#client/index";
import { defaultEntity } from "#protocol/board/limits";
import type { StoredRow } from "#protocol/board/rows";
import { typedObject } from "../typed-json.ts";
import { Ask } from "../ui/dialog.tsx";
import { boardTarget, submitForm, useIsHeld } from "../writes/ledger.ts";
import { changedColumns } from "./difference.tsx";
import { cellOf } from "./grid.tsx";
import type { EntityShape } from "./shape.ts";

function RowField({ value }: { value: object }): ReactNode {
  return (
    <label>
      Row, as JSON
      <textarea name="row" rows={12} spellCheck={false} defaultValue={JSON.stringify(value, null, 2)} />
    </label>
  );
}

export function NewRow({ board, entity }: { board: Board; entity?: EntityShape }): ReactNode {
  const target = boardTarget(board.boardId);
  const blank = (entity?.columns ?? [])
    .filter(({ name }) => name !== "id")
    .map((column) => [column.name, column.default ?? null]);
  function insert(form: FormData): Promise<void> {
    const row = typedObject(String(form.get("row")), "The row");
    const name = String(form.get("entity"));
    if (typeof row.id !== "string" || row.id === "")
      throw new Error('The row needs an "id", which is a text.');
    return submitForm(`Insert ${row.id} into ${name}`, target, () => board.entity(name).insert([row as Row]));
  }
  return (
    <Ask
      label="New row"
      title="Insert a row"
      action="Insert"
      isDisabled={useIsHeld(target)}
      onSubmit={insert}
    >
      <label>
        Entity
        <input name="entity" required defaultValue={entity?.name ?? defaultEntity} />
      </label>
      <RowField value={Object.fromEntries([["id", ""], ...blank])} />
    </Ask>
  );
}

/** Both writes expect the version that was on the page, so neither undoes a change that nobody saw. */
export function RowActions({
  board,
  entity,
  row,
}: {
  board: Board;
  entity: string;
  row: StoredRow;
}): ReactNode {
  const target = boardTarget(board.boardId);
  const isHeld = useIsHeld(target);
  const { _seq, ...shown } = row;
  const { id } = row;
  const options = { expect: { [id]: _seq } };
  function update(form: FormData): Promise<void> {
    const edited = typedObject(String(form.get("row")), "The row");
    if (edited.id !== id) throw new Error("A row's id cannot be changed.");
    const patch = changedColumns(row, edited).map((name) => [name, cellOf(edited, name)]);
    if (patch.length === 0) throw new Error("Nothing is changed.");
    return submitForm(`Update ${id} in ${entity}`, target, () =>
      board.entity(entity).update([{ ...Object.fromEntries(patch), id }], options),
    );
  }
  const remove = (): Promise<void> =>
    submitForm(`Delete ${id} from ${entity}`, target, () => board.entity(entity).delete([id], options));
  return (
    <div className="actions">
      <Ask label="Edit" title={`Edit ${id}`} action="Save" isDisabled={isHeld} onSubmit={update}>
        <RowField value={shown} />
        <p className="faint">It is saved only if nobody has changed the row since seq {_seq}.</p>
      </Ask>
      <Ask
        label="Delete…"
        title={`Delete ${id}?`}
        action="Delete"
        isDangerous
        isDisabled={isHeld}
        onSubmit={remove}
      >
        <p>Rows that refer to it with a cascade are deleted too.</p>
      </Ask>
    </div>
  );
}
