import { quoted } from "#operator/messages";
import { boardLimits, lengthMax } from "#protocol/board/limits";
import { type ColumnType, foldName, name as nameRule } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { unguardFormula, withoutUnit } from "../cells.ts";
import type { DuckDb } from "../duckdb.ts";
import { FileProblem, type Source, type SourceRecord } from "../read/source.ts";
import { ColumnProfile } from "./column-profile.ts";
import type { ColumnOption } from "./options.ts";

export interface ProfileOptions {
  /** The column that gives the ids. By default one named `id`, if there is one. */
  id: string | undefined;
  generateIds: boolean;
  typeOf(column: string): ColumnType | undefined;
}

export interface FileProfile {
  rowCount: number;
  columns: Map<string, ColumnProfile>;
  idColumn: string | undefined;
}

/** Leaves room in a request for its key, its entity and a generated id. */
const rowBytesMax = boardLimits.mutationBytesMax - 4096;
const otherIds = "name another column with --id, or add --generate-ids";

/** `source` without what the user has named as no part of a value: texts that mean none, and units. */
export function withoutMarkers(source: Source, nulls: string[], columns: Map<string, ColumnOption>): Source {
  if (nulls.length === 0 && columns.size === 0) return source;
  function bare([name, value]: [string, Json]): [string, Json] {
    if (typeof value !== "string") return [name, value];
    if (nulls.includes(value.trim())) return [name, null];
    const unit = columns.get(foldName(name))?.unit;
    return [name, unit ? withoutUnit(value, unit) : value];
  }
  async function* records(): AsyncGenerator<SourceRecord[]> {
    for await (const chunk of source.records()) {
      yield chunk.map(({ place, fields }) => ({ place, fields: fields.map(bare) }));
    }
  }
  return { ...source, records };
}

export function idText(value: Json, source: Source): string {
  return source.delimiter === undefined ? String(value) : unguardFormula(String(value));
}

/** Reads the whole file, so that whatever is wrong with it shows before anything is written. */
export async function profileFile(
  db: DuckDb,
  source: Source,
  options: ProfileOptions,
  onProgress: (rowCount: number) => void,
): Promise<FileProfile> {
  const profile: FileProfile = { rowCount: 0, columns: new Map(), idColumn: undefined };
  const idName = options.generateIds ? undefined : foldName(options.id ?? "id");
  // In DuckDB, which spills to disk, so that the ids need not fit in memory.
  await db.all("CREATE TABLE ids (id TEXT, place INTEGER)");
  const ids = await (await db.connect()).createAppender("ids");
  let withoutId: number | undefined;

  for await (const records of source.records()) {
    for (const record of records) {
      const { place, fields } = record;
      checkSize(record);
      let id: string | undefined;
      for (const [name, value] of fields) {
        if (name === "_seq") {
          source.notes.add("_seq", "the column _seq is left out, since the board sets it");
          continue;
        }
        if (!profile.columns.has(name)) addColumn(profile, name, options.typeOf(name), idName, place);
        if (value === null) continue;
        profile.columns.get(name)?.add(value, place);
        if (name === profile.idColumn) id = checkedId(value, source, place);
      }
      if (id) {
        ids.appendVarchar(id);
        ids.appendInteger(place);
        ids.endRow();
      } else withoutId ??= place;
    }
    profile.rowCount += records.length;
    onProgress(profile.rowCount);
  }
  ids.closeSync();

  if (options.id !== undefined && profile.rowCount > 0) requireColumn(profile, options.id, "--id");
  if (profile.idColumn !== undefined && withoutId !== undefined) {
    throw new FileProblem(`the row has no ${quoted(profile.idColumn)}; fill it in, ${otherIds}`, withoutId);
  }
  await refuseRepeatedIds(db, source);
  return profile;
}

export function requireColumn({ columns }: FileProfile, wanted: string, flag: string): void {
  const names = [...columns.keys()];
  if (names.some((name) => foldName(name) === foldName(wanted))) return;
  const shown = names.slice(0, 30).map(quoted).join(", ");
  throw new FileProblem(`${flag} names the column ${quoted(wanted)}, but the columns are ${shown}`);
}

function addColumn(
  profile: FileProfile,
  name: string,
  type: ColumnType | undefined,
  idName: string | undefined,
  place: number,
): void {
  if (!nameRule.safeParse(name).success) {
    const rule = `a name has 1 to ${lengthMax.name} characters and no control characters`;
    throw new FileProblem(`a column is named ${quoted(name)}, but ${rule}; rename it`, place);
  }
  const folded = foldName(name);
  const twin = [...profile.columns.keys(), "_seq"].find((other) => foldName(other) === folded);
  if (twin !== undefined) {
    throw new FileProblem(
      `the names ${quoted(name)} and ${quoted(twin)} differ only in case; rename one`,
      place,
    );
  }
  if (folded === idName) profile.idColumn = name;
  profile.columns.set(name, new ColumnProfile(type));
  if (profile.columns.size - Number(profile.columns.has("id")) > boardLimits.columnsMax) {
    throw new FileProblem(`${quoted(name)} is past the limit of ${boardLimits.columnsMax} columns`, place);
  }
}

function checkedId(value: Json, source: Source, place: number): string {
  const id = idText(value, source);
  if (typeof value !== "object" && id.length <= lengthMax.id) return id;
  const rule = `an id is text or a number of at most ${lengthMax.id} characters`;
  throw new FileProblem(`${quoted(value)} cannot be an id, since ${rule}; ${otherIds}`, place);
}

function checkSize({ fields, place }: SourceRecord): void {
  const isSmall = ([, value]: [string, Json]): boolean =>
    typeof value === "string" ? value.length < 256 : typeof value !== "object" || value === null;
  if (fields.every(isSmall) || Buffer.byteLength(JSON.stringify(fields)) <= rowBytesMax) return;
  throw new FileProblem(`the row is past the limit of ${boardLimits.mutationBytesMax} bytes`, place);
}

async function refuseRepeatedIds(db: DuckDb, source: Source): Promise<void> {
  const [repeat] = await db.all(`SELECT id, min(place)::TEXT, max(place)::TEXT FROM ids
    GROUP BY id HAVING count(*) > 1 ORDER BY max(place) LIMIT 1`);
  await db.all("DROP TABLE ids");
  if (!repeat) return;
  const [id = null, first, again] = repeat;
  const message = `the id ${quoted(id)} is also on ${await source.locate(Number(first))}; remove one, ${otherIds}`;
  throw new FileProblem(message, Number(again));
}
