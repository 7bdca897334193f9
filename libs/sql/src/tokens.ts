import { type Envelope, type Failure, failure, ok } from "#protocol/board/errors";
import { foldName } from "#protocol/board/rows";
import { quoteName, viewPath } from "./quoting.ts";

export interface TableToken {
  token: string;
  entity: string;
}

export interface Expansion {
  /** Each token is now a view of the same name, and any closing semicolon is gone. */
  sql: string;
  /** Only the tokens that the text uses. */
  tables: TableToken[];
}

const letter = String.raw`A-Za-z_\u0080-\uffff`;
const escapedText = String.raw`'(?:[^'\\]|\\[^]|'')*'?`;
const lineBreak = String.raw`[ \t\f]*(?:--[^\n\r]*)?[\n\r](?:\s|--[^\n\r]*[\n\r])*`;

// DuckDB's lexical rules, as far as they decide what is quoted. The sandbox does not rest on them: DuckDB's
// own parser judges the expanded text.
const lexeme = new RegExp(
  [
    String.raw`(?<blank>\s+|--[^\n\r]*)`,
    String.raw`\{\{(?<token>[^{}]*)\}\}`,
    `[eE]${escapedText}(?:${lineBreak}${escapedText})*`,
    "'[^']*'?",
    '"[^"]*"?',
    String.raw`(?<tag>\$(?:[${letter}][${letter}\d]*)?\$)[^]*?(?:\k<tag>|$)`,
    String.raw`[${letter}][${letter}\d$]*`,
    String.raw`/\*`,
    "[^]",
  ].join("|"),
  "y",
);
const commentMark = /\/\*|\*\//g;

/** Replaces each `{{token}}` that stands outside strings, quoted names and comments. */
export function expandTokens(sql: string, tables: readonly TableToken[]): Envelope<Expansion> {
  const entities = new Map<string, string>();
  for (const { token, entity } of tables) {
    if ((entities.get(token) ?? entity) !== entity) return badToken(token, "is given two entities");
    entities.set(token, entity);
  }

  const used = new Map<string, TableToken>();
  let expanded = "";
  let statementEnd = 0;
  for (let at = 0; at < sql.length; ) {
    lexeme.lastIndex = at;
    const { 0: text, groups = {} } = lexeme.exec(sql) as RegExpExecArray;
    const end = text === "/*" ? commentEnd(sql, at) : at + text.length;
    if (end === undefined) return failure("InvalidQuery", "A /* comment is never closed.");
    if (groups.token === undefined) {
      expanded += sql.slice(at, end);
    } else {
      const token = entities.has(groups.token) ? groups.token : groups.token.trim();
      const entity = entities.get(token);
      if (entity === undefined) return badToken(token, "is not listed in `tables`");
      const rival = used.get(foldName(token))?.token ?? token;
      if (rival !== token) return badToken(token, `differs only in case from {{${rival}}}`);
      used.set(foldName(token), { token, entity });
      expanded += sql[end] === "." ? ` ${quoteName(token)}` : ` ${viewPath(token)} `;
    }
    if (groups.blank === undefined && text !== "/*" && text !== ";") statementEnd = expanded.length;
    at = end;
  }
  return ok({ sql: expanded.slice(0, statementEnd), tables: [...used.values()] });
}

/** Block comments nest. */
function commentEnd(sql: string, start: number): number | undefined {
  commentMark.lastIndex = start;
  let depth = 0;
  for (let mark = commentMark.exec(sql); mark; mark = commentMark.exec(sql)) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return commentMark.lastIndex;
  }
  return undefined;
}

function badToken(token: string, problem: string): Failure {
  return failure("InvalidQuery", `The token {{${token}}} ${problem}.`, { token });
}
