// What `export --all` writes beside a board's files, so that `import --all` can give another board the same rules.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { OperatorError } from "#operator/messages";
import { entityShape } from "#protocol/board/export";
import { name, position } from "#protocol/board/rows";
import { parseStrictJson } from "#protocol/json";
import { exportFormats } from "./formats.ts";

/** No entity's file has this extension. */
export const manifestName = "board.manifest";

const manifest = z.object({
  version: z.literal(1),
  format: z.enum(exportFormats),
  /** The last migration, or 0. */
  schemaVersion: position,
  sequences: z.array(z.object({ name, last: position })),
  entities: z.array(z.object({ entity: name, file: z.string().regex(/^[^/\\]+$/), ...entityShape })),
});
export type Manifest = z.output<typeof manifest>;

export async function readManifest(folder: string): Promise<Manifest> {
  const path = join(folder, manifestName);
  const text = await readFile(path, "utf8").catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "ENOENT" && error.code !== "ENOTDIR") throw error;
    throw new OperatorError(`there is no ${path}; --all takes a folder that \`export --all\` wrote`);
  });
  const json = parseStrictJson(text, { depthMax: 64 });
  if (!json.ok) throw new OperatorError(`${path} is damaged: ${json.problem}`);
  const { data, error } = manifest.safeParse(json.value);
  if (data) return data;
  throw new OperatorError(
    `${path} is damaged at ${error.issues[0]?.path.join(".")}: ${error.issues[0]?.message}`,
  );
}
