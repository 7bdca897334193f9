import type { Board, Client, QueryEachOptions, QueryOptions, QueryResult } from "#client/node";
import { counted, OperatorError, printable, quoted } from "#operator/messages";
import { setting } from "#operator/settings";
import { boardLimits } from "#protocol/board/limits";
import { isJsonObject, type Json, type JsonObject, parseStrictJson } from "#protocol/json";
import { atFlag, checkPrefix, parseAt } from "../arguments.ts";
import { clusterAccessSettings, concurrencyFlag, describeError, withBoard, withClient } from "../cluster.ts";
import { defineCommand } from "../command.ts";
import { note, printLine, tableRowsMax, textTable } from "../terminal.ts";

export const query = defineCommand({
  arguments: { sql: "One read-only statement, in which each entity is a table." },
  settings: {
    board: setting.optionalText("The board's id. Give this, --prefix or --all."),
    ...clusterAccessSettings,
  },
  flags: {
    json: setting.switch(
      "Print the result as JSON: rows, columns, watermark, entities, absentEntities and absentColumns.",
    ),
    params: setting.optionalText("Parameters as JSON: an array for ? and $1, or an object for $name."),
    prefix: setting.optionalText("Run it on each board whose id begins with this, and show that id."),
    all: setting.switch("Run it on every board that the token may read."),
    at: atFlag,
    concurrency: concurrencyFlag,
  },
  async run(given) {
    const { sql, json, board, concurrency, prefix = given.all ? "" : undefined } = given;
    const params = given.params === undefined ? undefined : parseParams(given.params);
    const at = parseAt(given.at);
    if (prefix === undefined) {
      if (board === undefined)
        throw new OperatorError(
          "--board is required, or set LAKEFRONT_BOARD; for many boards, give --prefix",
        );
      return withBoard({ ...given, board }, (one) => queryOne(one, sql, { params, at }, json));
    }
    checkPrefix(prefix);
    // LAKEFRONT_BOARD may be set for other commands, so the two together are no mistake.
    if (board !== undefined) note(`Note: the board ${quoted(board)} is ignored, since many are asked for.`);
    return withClient(given, (client) => queryMany(client, sql, { params, at, prefix, concurrency }, json));
  },
});

async function queryOne(board: Board, sql: string, options: QueryOptions, json: boolean): Promise<void> {
  const result = await board.query(sql, options);
  const names = result.columns.map(({ name }) => name);
  console.log(json ? printable(JSON.stringify(result)) : textTable(names, result.rows).join("\n"));
  if (!json) note(`${counted(result.rows.length, "row")} at watermark ${result.watermark}`);
  for (const absence of absencesIn(result)) note(`Note: ${absence}.`);
}

async function queryMany(
  client: Client,
  sql: string,
  options: QueryEachOptions,
  json: boolean,
): Promise<void> {
  const table = new BoardTable();
  const absences = new Map<string, number>();
  const tally = { boards: 0, rows: 0, failed: 0 };
  for await (const { board, result, error } of client.queryEach(sql, options)) {
    if (json) printLine({ board, ...result, error });
    if (!result) {
      tally.failed++;
      note(`${board}: ${describeError(error)}`);
      continue;
    }
    if (!json) table.add(board, result);
    tally.boards++;
    tally.rows += result.rows.length;
    for (const absence of absencesIn(result)) absences.set(absence, (absences.get(absence) ?? 0) + 1);
  }
  table.flush();
  for (const [absence, boards] of absences) note(`Note: on ${counted(boards, "board")}, ${absence}.`);
  note(`${counted(tally.rows, "row")} from ${counted(tally.boards, "board")}`);
  if (tally.failed > 0)
    throw new OperatorError(
      `the result is incomplete: the query failed on ${counted(tally.failed, "board")}`,
    );
}

/** The rows of many boards, after a column of their ids. Boards whose columns differ get tables of their own. */
class BoardTable {
  #names: string[] = [];
  readonly #rows: JsonObject[] = [];

  add(board: string, { columns, rows }: QueryResult<JsonObject>): void {
    const own = columns.map(({ name }) => name);
    let idName = "board";
    while (own.includes(idName)) idName = `_${idName}`;
    const names = [idName, ...own];
    if (rows.length === 0) return;
    if (JSON.stringify(names) !== JSON.stringify(this.#names) || this.#rows.length >= tableRowsMax)
      this.flush();
    this.#names = names;
    for (const row of rows) this.#rows.push({ [idName]: board, ...row });
  }

  flush(): void {
    if (this.#rows.length > 0) console.log(textTable(this.#names, this.#rows.splice(0)).join("\n"));
  }
}

function absencesIn({ absentEntities, absentColumns }: QueryResult<JsonObject>): string[] {
  const [entities, columns] = [absentEntities, absentColumns].map((names) => names.map(quoted).join(", "));
  return [
    ...(entities ? [`nothing has written the entity ${entities}, which reads as empty`] : []),
    ...(columns ? [`nothing has written ${columns}, which reads as NULL`] : []),
  ];
}

function parseParams(text: string): Json[] | JsonObject {
  const parsed = parseStrictJson(text, { depthMax: boardLimits.nestingMax });
  if (parsed.ok && (Array.isArray(parsed.value) || isJsonObject(parsed.value))) return parsed.value;
  throw new OperatorError(
    printable(`--params must be a JSON array or object${parsed.ok ? "" : `: ${parsed.problem}`}`),
  );
}
