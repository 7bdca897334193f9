import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { isSchema, type Schema } from "#client/board/schema/define";
import { OperatorError, quoted } from "#operator/messages";

type Exports = Record<string, unknown>;

/** Runs a module of the user's, and returns its default export, or else the one schema that it exports. */
export async function loadSchema(file: string): Promise<Schema> {
  const path = resolve(file);
  if (!existsSync(path)) throw new OperatorError(`there is no file ${quoted(file)}`);
  const exported = await importModule(path).catch((error: unknown) => {
    throw new OperatorError(
      `${quoted(file)} cannot be loaded: ${error instanceof Error ? error.message : error}`,
    );
  });
  if (isSchema(exported.default)) return exported.default;
  // The exports of a CommonJS module lie below its default.
  const [schema, other] = new Set(
    Object.values({ ...(exported.default as object), ...exported }).filter(isSchema),
  );
  if (schema && !other) return schema;
  const found = schema ? "several schemas" : "no schema";
  throw new OperatorError(
    `${quoted(file)} exports ${found}; make the result of defineSchema its default export`,
  );
}

/** Where Node cannot run TypeScript, the tsx of the module's own project does. */
async function importModule(path: string): Promise<Exports> {
  const url = pathToFileURL(path).href;
  try {
    return await import(url);
  } catch (error) {
    if (!/\.[cm]?ts$/.test(path) || !cannotRunTypeScript(error)) throw error;
  }
  const require = createRequire(url);
  let tsx: { tsImport(specifier: string, parent: string): Promise<Exports> };
  try {
    // Its CommonJS build looks for its loader in the wrong folder, and only `require` can resolve from the project.
    tsx = await import(pathToFileURL(require.resolve("tsx/esm/api").replace(/\.cjs$/, ".mjs")).href);
  } catch {
    throw new Error(
      "this Node cannot run its TypeScript; install tsx beside it, or give the compiled module",
    );
  }
  return tsx.tsImport(url, url);
}

function cannotRunTypeScript(error: unknown): boolean {
  const codes = ["ERR_UNKNOWN_FILE_EXTENSION", "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX", "ERR_MODULE_NOT_FOUND"];
  return codes.includes((error as NodeJS.ErrnoException | undefined)?.code ?? "");
}
