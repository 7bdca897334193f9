import { isDeepStrictEqual } from "node:util";
import { type Board, type BoardError, type Entity, ReadError, type Row } from "#client/node";
import { quoted } from "#operator/messages";
import { boardLimits } from "#protocol/board/limits";
import type { Column } from "#protocol/board/rows";
import { sortKey } from "#protocol/board/sort-keys";
import type { Json } from "#protocol/json";
import { sqlName, sqlText } from "../duckdb.ts";
import { isoDate } from "./column-profile.ts";
import type { ImportOptions } from "./options.ts";
import type { TargetEntity } from "./plan.ts";

/** Small enough that other tenants are not held up, and that a node's limits are far off. */
const batchLimits = {
  rowsMax: boardLimits.mutationRowsMax / 2,
  bytesMax: boardLimits.mutationBytesMax / 4,
  valuesMax: 50_000,
};
/** Each round that fails means that someone else wrote one of these ids meanwhile. */
const roundsMax = 5;

export interface Stop {
  outcome: "rejected" | "uncertain";
  error: BoardError;
}

/** A token that may only write can still import. The board then checks the types as the rows arrive. */
export async function readTarget(board: Board, entity: string): Promise<TargetEntity> {
  const schema = await board.schema().catch((error) => {
    if (!(error instanceof ReadError && error._tag === "Forbidden")) throw error;
  });
  const { columns = [], strict } = schema?.entities.find(({ name }) => name === entity) ?? {};
  return {
    columns,
    strict,
    async holdsIsoDates(column) {
      const sql = `SELECT bool_and(regexp_matches(${sqlName(column)}, ${sqlText(isoDate.source)})) AS iso
        FROM {{target}} WHERE trim(${sqlName(column)}) <> ''`;
      return (await board.query(sql, { tables: { target: entity } })).rows[0]?.iso === true;
    },
  };
}

/**
 * Writes rows in order, a batch at a time. A second run finds the first one's rows by their ids, so it
 * needs no memory of keys, and a late copy from the first run is itself rejected as a duplicate.
 */
export class Upload {
  accepted = 0;
  /** Rows that the board already held just so. */
  present = 0;
  /** Rows that the board holds with other values, which it keeps. */
  skipped = 0;
  /** Rows that were sent and have no outcome. */
  uncertain = 0;
  readonly #entity: Entity;
  readonly #columns: Column[];
  readonly #onConflict: ImportOptions["onConflict"];
  #expectDuplicates = false;

  /** `columns` are those that the entity has. */
  constructor(entity: Entity, columns: Column[], onConflict: ImportOptions["onConflict"]) {
    this.#entity = entity;
    this.#columns = columns;
    this.#onConflict = onConflict;
  }

  get done(): number {
    return this.accepted + this.present + this.skipped;
  }

  /** The next batch is read while one is in flight. Returns what stopped the upload, if anything did. */
  async run(chunks: AsyncIterable<Row[]>, onProgress: () => void): Promise<Stop | undefined> {
    let writing: Promise<Stop | undefined> | undefined;
    for await (const batch of batches(chunks)) {
      const stop = await writing;
      if (stop) return stop;
      onProgress();
      writing = this.#write(batch).catch((error) => {
        if (!(error instanceof ReadError)) throw error;
        return { outcome: "rejected", error };
      });
    }
    return writing;
  }

  async #write(batch: Row[]): Promise<Stop | undefined> {
    const onConflict = this.#onConflict === "replace" ? "replace" : "reject";
    let rows = batch;
    for (let round = 1; ; round++) {
      if (this.#expectDuplicates) {
        const missing = await this.#missing(rows);
        if (!Array.isArray(missing)) return missing;
        this.#expectDuplicates = missing.length < rows.length;
        rows = missing;
      }
      if (rows.length === 0) return undefined;
      this.uncertain = rows.length;
      const result = await this.#entity.insert(rows, { onConflict });
      if (result.outcome === "uncertain") return result;
      this.uncertain = 0;
      if (result.outcome === "accepted") {
        this.accepted += rows.length;
        return undefined;
      }
      if (result.error._tag !== "DuplicateId" || round === roundsMax) return result;
      this.#expectDuplicates = true;
    }
  }

  async #missing(rows: Row[]): Promise<Row[] | Stop> {
    const found = await this.#entity.get(rows.map(({ id }) => id));
    const stored = new Map(found.rows.map(({ _seq, ...row }) => [row.id, row]));
    const differing = rows.filter((row) => {
      const held = stored.get(row.id);
      return (
        held !== undefined &&
        !isDeepStrictEqual(this.#content(held, false), this.#content(JSON.parse(JSON.stringify(row)), true))
      );
    });
    if (differing[0] && this.#onConflict === "stop") {
      const remedy = "Add --on-conflict replace to overwrite such rows, or --on-conflict skip to keep them.";
      const message = `The board has a row ${quoted(differing[0].id)} with other values. ${remedy}`;
      return { outcome: "rejected", error: { _tag: "DuplicateId", message } };
    }
    this.skipped += differing.length;
    this.present += stored.size - differing.length;
    return rows.filter(({ id }) => !stored.has(id));
  }

  /** A row's values as the board has them or would. "1.5" and "1.50" are one decimal. */
  #content(row: object, takesDefaults: boolean): Map<string, unknown> {
    const values = new Map<string, unknown>(Object.entries(row));
    for (const { name, type, default: usual } of this.#columns) {
      const value = takesDefaults && !values.has(name) ? usual : values.get(name);
      if (value === undefined || value === null) values.delete(name);
      else values.set(name, type === "decimal" ? sortKey(type, value as string) : value);
    }
    return values;
  }
}

/** A row that is past a limit by itself goes alone. */
async function* batches(chunks: AsyncIterable<Row[]>): AsyncGenerator<Row[]> {
  const { rowsMax, bytesMax, valuesMax } = batchLimits;
  let batch: Row[] = [];
  let bytes = 0;
  let values = 0;
  for await (const rows of chunks) {
    for (const row of rows) {
      const rowBytes = Buffer.byteLength(JSON.stringify(row)) + 1;
      const rowValues = valuesIn(row);
      const isFull =
        batch.length === rowsMax || bytes + rowBytes > bytesMax || values + rowValues > valuesMax;
      if (isFull && batch.length > 0) {
        yield batch;
        [batch, bytes, values] = [[], 0, 0];
      }
      batch.push(row);
      bytes += rowBytes;
      values += rowValues;
    }
  }
  if (batch.length > 0) yield batch;
}

function valuesIn(value: Json): number {
  if (typeof value !== "object" || value === null) return 1;
  return Object.values(value).reduce((sum: number, inner) => sum + valuesIn(inner), 1);
}
