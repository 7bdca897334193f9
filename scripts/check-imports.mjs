import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { readJson, root } from "./project.mjs";

// Usage: node scripts/check-imports.mjs [PROJECT_FOLDER]

const protocol = "libs/protocol";
const operator = "libs/operator";
const server = "libs/server";
const client = "libs/client";
/** The files whose names begin so are the client's entry for Node. Browsers load the rest. */
const clientOnNode = "libs/client/src/node";
const objects = "libs/objects";
const state = "libs/state";
const journal = "libs/journal";
const storage = "libs/storage";
const machines = "libs/authority";
const replica = "libs/authority/src/replica";
const serverLibs = [protocol, operator, objects, journal, state, storage, machines, replica, "libs/sql"];
const nodeBuiltins = "node:";

/** What each part may import besides itself and npm packages. A file belongs to the first part that holds it. */
const mayImport = {
  [protocol]: [],
  [clientOnNode]: [protocol, client, nodeBuiltins],
  [client]: [protocol],
  [operator]: [protocol],
  [server]: [protocol, operator, nodeBuiltins],
  [objects]: [protocol, operator, nodeBuiltins],
  [journal]: [protocol, operator, objects, nodeBuiltins],
  [state]: [protocol, nodeBuiltins],
  [storage]: [protocol, objects, journal, state, nodeBuiltins],
  [replica]: [protocol, operator, objects, journal, state, storage, machines, nodeBuiltins],
  [machines]: [protocol, state, nodeBuiltins],
  "libs/archive": [protocol, operator, objects, journal, state, storage, machines, replica, nodeBuiltins],
  "libs/sql": [protocol, operator, state, nodeBuiltins],
  "libs/files": [protocol, operator, client, clientOnNode, nodeBuiltins],
  "libs/react": [client],
  "libs/worker": [protocol, operator, server, client, clientOnNode, nodeBuiltins],
  "apps/console": [protocol, client],
  "apps/router": [protocol, operator, server, "package.json", nodeBuiltins],
  "apps/node": [...serverLibs, server, "package.json", nodeBuiltins],
  "apps/testing": [...serverLibs, client, clientOnNode, "apps/node", nodeBuiltins],
  "apps/cli": [
    ...serverLibs,
    client,
    clientOnNode,
    server,
    "libs/archive",
    "libs/files",
    "libs/worker",
    "apps/node",
    "apps/router",
    "package.json",
    nodeBuiltins,
  ],
};

const importPattern =
  /(?:^(?:import|export)\s[^"'`=();]*?\bfrom\s*|^import\s*|\bimport\(\s*)["']([^"']+)["']/gm;
const aliases = Object.entries(readJson(join(root, "package.json")).imports);

function partOf(path) {
  return Object.keys(mayImport).find((part) => new RegExp(`^${part}\\b`).test(path)) ?? path;
}

/** The path that an import reaches, or nothing for an npm package. */
function pathImported(file, specifier) {
  if (specifier.startsWith(nodeBuiltins)) return nodeBuiltins;
  if (specifier.startsWith(".")) return join(dirname(file), specifier);
  for (const [alias, target] of aliases) {
    const prefix = alias.replace("*", "");
    if (specifier.startsWith(prefix)) return join(target.replace("*", specifier.slice(prefix.length)));
  }
  return undefined;
}

function sourceFiles(project) {
  return ["apps", "libs"]
    .filter((group) => existsSync(join(project, group)))
    .flatMap((group) =>
      readdirSync(join(project, group), { recursive: true }).map((path) => join(group, path)),
    )
    .filter((path) => /^\w+\/[^/]+\/src\/.*\.tsx?$/.test(path))
    .sort();
}

/** Imports of types and lazy imports count like any other. */
function importsOf(project, file) {
  return [...readFileSync(join(project, file), "utf8").matchAll(importPattern)]
    .map(([, specifier]) => ({ specifier, path: pathImported(file, specifier) }))
    .filter(({ path }) => path !== undefined);
}

function againstDirection(file, imports) {
  const part = partOf(file);
  if (!(part in mayImport)) return [`${file}: its package has no rule in scripts/check-imports.mjs`];
  return imports
    .filter(({ path }) => ![part, ...mayImport[part]].includes(partOf(path)))
    .map(({ specifier }) => `${file}: ${part} may not import ${specifier}`);
}

/** One circle for each import that leads back to a file on the way to it. Without those imports there is none. */
function circlesIn(importsByFile) {
  const circles = new Set();
  const finished = new Set();
  const visit = (file, way) => {
    if (finished.has(file) || !importsByFile.has(file)) return;
    if (way.includes(file)) {
      circles.add(`${file}: imports itself through ${way.slice(way.indexOf(file) + 1).join(" -> ")}`);
      return;
    }
    for (const { path } of importsByFile.get(file)) visit(path, [...way, file]);
    finished.add(file);
  };
  for (const file of importsByFile.keys()) visit(file, []);
  return [...circles];
}

const project = process.argv[2] ?? root;
const importsByFile = new Map(sourceFiles(project).map((file) => [file, importsOf(project, file)]));
const faults = [...importsByFile].flatMap(([file, imports]) => againstDirection(file, imports));
const circles = circlesIn(importsByFile);
for (const fault of [...faults, ...circles]) console.error(fault);
console.log(
  `Checked the imports of ${importsByFile.size} files: ${faults.length} against the direction, ${circles.length} in a circle.`,
);
process.exitCode = faults.length + circles.length === 0 && importsByFile.size > 0 ? 0 : 1;
