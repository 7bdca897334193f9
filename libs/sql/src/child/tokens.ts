import { type Envelope, type Failure, failure, ok } from "#protocol/board/errors";
import { foldName } from "#protocol/board/fold";
import type { Expansion, TableToken } from "../messages.ts";
import { lexemesOf, quoteName, viewPath } from "./lexemes.ts";

/** DuckDB would replace these itself, and then report positions in a text that is not ours. */
const unicodeSpace = /[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]/g;
const explainOption = String.raw`(?:analy[sz]e|format\s+(?:text|json))\s*`;
const explainClause = new RegExp(
  String.raw`^\s*explain\b\s*(?:analy[sz]e\b|\(\s*${explainOption}(?:,\s*${explainOption})?\))?`,
  "i",
);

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
  for (const { kind, text, end } of lexemesOf(sql)) {
    if (kind === "openComment") return failure("InvalidQuery", "A /* comment is never closed.");
    if (kind === "token") {
      const written = text.slice(2, -2);
      const token = entities.has(written) ? written : written.trim();
      const entity = entities.get(token);
      if (entity === undefined) return badToken(token, "is not listed in `tables`");
      const rival = used.get(foldName(token))?.token ?? token;
      if (rival !== token) return badToken(token, `differs only in case from {{${rival}}}`);
      used.set(foldName(token), { token, entity });
      expanded += sql[end] === "." ? ` ${quoteName(token)}` : ` ${viewPath(token)} `;
    } else if (kind === "blank" && /^[-/]/.test(text)) {
      expanded += text.startsWith("--") ? " " : "/**/";
    } else {
      expanded += kind === "quoted" ? text : text.replace(unicodeSpace, " ");
    }
    if (kind !== "blank" && text !== ";") statementEnd = expanded.length;
  }
  const explain = explainClause.exec(expanded.replaceAll("/**/", "    "))?.[0] ?? "";
  return ok({ sql: expanded.slice(explain.length, statementEnd), explain, tables: [...used.values()] });
}

function badToken(token: string, problem: string): Failure {
  return failure("InvalidQuery", `The token {{${token}}} ${problem}.`, { token });
}
