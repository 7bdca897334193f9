import { once } from "node:events";
import { existsSync, statSync } from "node:fs";
import { type FileHandle, mkdir, open, rename, rm, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { Board } from "#client/node";
import { OperatorError, quoted } from "#operator/messages";
import type { Column, Row } from "#protocol/board/rows";
import { type ExportFormat, exportFormats, formatOf } from "../formats.ts";
import { type Manifest, manifestName } from "../manifest.ts";
import {
  delimitedWriter,
  jsonWriter,
  type RowWriter,
  stagedToParquet,
  stagingWriter,
} from "./row-writers.ts";

export interface ExportOptions {
  /** A file, or `-` for standard output. With `all`, a folder. */
  file: string;
  entity: string;
  all: boolean;
  format: ExportFormat | "auto";
  at?: number | string | undefined;
}

export interface ExportedFile {
  entity: string;
  path: string;
  rowCount: number;
  watermark: number;
  /** The values of `--type` without which `import` would give other rows. */
  types: string[];
}

/** Writes one entity or all, at one watermark. Drafts go in a folder that `scratchFolder` makes and removes. */
export async function exportFiles(
  board: Board,
  options: ExportOptions,
  scratchFolder: (parent: string) => string,
  onProgress: (rowCount: number) => void = () => {},
): Promise<ExportedFile[]> {
  const { file, all } = options;
  const format =
    options.format === "auto" && (all || file === "-")
      ? "jsonl"
      : formatOf(file, options.format, exportFormats);
  if (file === "-" && (all || format === "parquet")) {
    throw new OperatorError(`${all ? "--all" : "Parquet"} cannot go to standard output; give a path`);
  }
  if (all) await mkdir(file, { recursive: true });
  else if (file !== "-") checkTarget(file);
  const drafts = file === "-" ? undefined : scratchFolder(all ? file : dirname(file));
  const only = all ? undefined : options.entity;
  const { watermark, files, entities, schemaVersion, sequences } = await download(
    board,
    format,
    drafts,
    { only, at: options.at },
    onProgress,
  );
  if (files.size === 0) {
    const others =
      entities.length > 0 ? `; it has ${entities.map(({ entity }) => quoted(entity)).join(", ")}` : "";
    throw new OperatorError(`the board has no entity${all ? "" : ` ${quoted(options.entity)}`}${others}`);
  }
  // The manifest goes first and comes last, so a folder that has one is whole.
  if (all) await rm(join(file, manifestName), { force: true });
  const taken = new Set<string>();
  const exported: ExportedFile[] = [];
  for (const [entity, written] of files) {
    const path = all ? join(file, `${fileNameOf(entity, taken)}.${format}`) : file;
    await written.publish(path);
    exported.push({ entity, path, watermark, rowCount: written.rowCount, types: written.types });
  }
  if (all && drafts) {
    const listed = entities.map((entity, at) => ({
      ...entity,
      file: basename((exported[at] as ExportedFile).path),
    }));
    const manifest: Manifest = { version: 1, format, schemaVersion, sequences, entities: listed };
    await writeFile(join(drafts, manifestName), `${JSON.stringify(manifest, null, 2)}\n`);
    await rename(join(drafts, manifestName), join(file, manifestName));
  }
  return exported;
}

function checkTarget(file: string): void {
  if (!existsSync(dirname(file))) throw new OperatorError(`there is no folder ${dirname(file)}`);
  if (statSync(file, { throwIfNoEntry: false })?.isFile() === false) {
    throw new OperatorError(`${file} is not a regular file; name one, or use - or --all`);
  }
}

/** An entity's name may hold anything, and some file systems ignore case. */
function fileNameOf(entity: string, taken: Set<string>): string {
  const stem = entity.replace(/[^\p{L}\p{N}_-]/gu, "_").slice(0, 60);
  let name = stem;
  for (let copy = 2; taken.has(name.toLowerCase()); copy++) name = `${stem}-${copy}`;
  taken.add(name.toLowerCase());
  return name;
}

interface Download extends Pick<Manifest, "schemaVersion" | "sequences"> {
  watermark: number;
  entities: Omit<Manifest["entities"][number], "file">[];
  files: Map<string, EntityFile>;
}

/** Writes the entity `only`, or every entity, as drafts in the folder `drafts` or to standard output. */
async function download(
  board: Board,
  format: ExportFormat,
  drafts: string | undefined,
  { only, at }: { only: string | undefined; at: ExportOptions["at"] },
  onProgress: (rowCount: number) => void,
): Promise<Download> {
  const result: Download = { watermark: 0, schemaVersion: 0, sequences: [], entities: [], files: new Map() };
  let current: EntityFile | undefined;
  for await (const line of board.export({ sequences: only === undefined, at })) {
    if (line.kind === "row") {
      await current?.add(line.row);
      if (drafts && current && current.rowCount % 1000 === 0) onProgress(current.rowCount);
      continue;
    }
    await current?.finish();
    current = undefined;
    if (line.kind === "begin")
      [result.watermark, result.schemaVersion] = [line.watermark, line.schemaVersion ?? 0];
    if (line.kind === "sequence") result.sequences.push({ name: line.name, last: line.last });
    if (line.kind !== "entity") continue;
    const { kind: _, ...shape } = line;
    const number = result.entities.push(shape);
    if (only !== undefined && line.entity !== only) continue;
    const columns = line.columns.filter(({ name }) => name !== "id" && name !== "_seq");
    current = new EntityFile(format, columns, drafts && join(drafts, String(number)));
    result.files.set(line.entity, current);
  }
  return result;
}

const bufferLengthMax = 64 * 1024;

/** The export of one entity. It is written under the name `draft`, or with none to standard output. */
class EntityFile {
  rowCount = 0;
  readonly #writer: RowWriter;
  readonly #format: ExportFormat;
  readonly #columns: Column[];
  readonly #draft: string | undefined;
  #file: FileHandle | undefined;
  #buffer: string;

  constructor(format: ExportFormat, columns: Column[], draft: string | undefined) {
    this.#format = format;
    this.#columns = columns;
    this.#draft = draft;
    this.#writer = writerFor(format, columns, draft === undefined && process.stdout.isTTY);
    this.#buffer = this.#writer.start;
  }

  get types(): string[] {
    return this.#writer.unclearColumns().map(({ name, type }) => `${name}=${type}`);
  }

  async add(row: Row): Promise<void> {
    this.rowCount++;
    this.#buffer += this.#writer.row(row);
    if (this.#buffer.length >= bufferLengthMax) await this.#flush();
  }

  async finish(): Promise<void> {
    this.#buffer += this.#writer.end();
    await this.#flush();
    await this.#file?.close();
  }

  /** Only for a complete export, so that a file under its real name is always whole. */
  async publish(path: string): Promise<void> {
    if (this.#draft === undefined) return;
    const ready = this.#format === "parquet" ? `${this.#draft}.parquet` : this.#draft;
    if (this.#format === "parquet") await stagedToParquet(this.#draft, ready, this.#columns);
    await rename(ready, path);
  }

  async #flush(): Promise<void> {
    const text = this.#buffer;
    this.#buffer = "";
    if (this.#draft !== undefined) {
      this.#file ??= await open(this.#draft, "ax");
      await this.#file.appendFile(text);
    } else if (!process.stdout.write(text)) await once(process.stdout, "drain");
  }
}

function writerFor(format: ExportFormat, columns: Column[], forTerminal: boolean): RowWriter {
  if (format === "parquet") return stagingWriter(columns);
  if (format === "json" || format === "jsonl") return jsonWriter(columns, format === "jsonl");
  return delimitedWriter(columns, format === "tsv" ? "\t" : ",", forTerminal);
}
