// npm run tracker [-- --port N --data FOLDER]
// Starts a cluster of its own on 127.0.0.1, gives it the schema and some rows, and serves the page.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, extname, join } from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { build } from "esbuild";
import { connect } from "lakefront/client";
import { connectWithKeyFile } from "lakefront/worker";
import { people, sample } from "./sample.ts";
import { boardId, schema } from "./schema.ts";
import { runWorker, signToken } from "./server.ts";

const { port, data } = parseArgs({
  options: {
    port: { type: "string", default: "3000" },
    data: { type: "string", default: ".lakefront/tracker" },
  },
}).values;

const secretFile = join(data, "secret");
mkdirSync(data, { recursive: true });
if (!existsSync(secretFile)) writeFileSync(secretFile, randomBytes(32).toString("hex"), { mode: 0o600 });
const secret = readFileSync(secretFile, "utf8").trim();

const site = createServer().listen(Number(port), "127.0.0.1");
await once(site, "listening").catch((error) => {
  console.error(`${error.message}. Choose another port: npm run tracker -- --port N`);
  process.exit(1);
});
const origin = `http://127.0.0.1:${(site.address() as AddressInfo).port}`;

const lakefront = join(import.meta.dirname, "../../dist/lakefront.js");
const flags = ["--port", "0", "--nodes", "2", "--data", data, "--auth-secret-file", secretFile];
const cluster = spawn(process.execPath, [lakefront, "dev", ...flags], {
  env: { ...process.env, LAKEFRONT_CORS_ORIGIN: origin },
  stdio: ["ignore", "pipe", "inherit"],
  // So that Ctrl-C reaches only this program, which stops the worker first.
  detached: true,
});
cluster.on("exit", (code) => process.exit(code ?? 1));
process.on("exit", () => cluster.kill());
let stopWorker: (() => Promise<unknown>) | undefined;
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"])
  process.on(signal, () => Promise.resolve(stopWorker?.()).finally(() => cluster.kill()));
const [welcome] = await once(createInterface(cluster.stdout), "line");
const url: string = welcome.split(" ").at(-1);

const client = connect({ url, token: () => signToken(secret, "triage", ["read", "write", "admin"]) });
const board = client.board(boardId, { schema });
const migrated = await board.migrate();
if (migrated.outcome !== "accepted") throw new Error(migrated.error.message);
// On a later start the people are there, and the whole batch is rejected.
const filled = await board.batch(sample);
if (filled.outcome !== "accepted" && filled.error._tag !== "DuplicateId")
  throw new Error(filled.error.message);
stopWorker = await runWorker(await connectWithKeyFile({ url, keyFile: join(data, "dev.key") }), client);

const { outputFiles } = await build({
  absWorkingDir: join(import.meta.dirname, "page"),
  entryPoints: ["index.html", "main.tsx", "style.css"],
  loader: { ".html": "copy" },
  define: { LAKEFRONT_URL: JSON.stringify(url) },
  tsconfigRaw: { compilerOptions: { jsx: "react-jsx" } },
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  outdir: "/",
  write: false,
  logLevel: "error",
});
const files = new Map(outputFiles.map(({ path, contents }) => [basename(path), contents]));
const types: Record<string, string> = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css" };

site.on("request", async ({ url = "/" }, response) => {
  const [path = "", query] = url.split("?");
  // Anyone may be anyone here. A real application signs a token only for the person who has signed in.
  const person = people.find(({ id }) => id === new URLSearchParams(query).get("as"));
  const name = path.slice(1) || "index.html";
  const body = path === "/token" && person ? await signToken(secret, person.id) : files.get(name);
  response.writeHead(body ? 200 : 404, { "content-type": types[extname(name)] ?? "text/plain" }).end(body);
});
console.log(`The tracker is at ${origin}`);
console.log(
  `Open ${origin}/?as=gus beside it to be a guest. Ctrl-C stops everything, and keeps the data in ${data}.`,
);
