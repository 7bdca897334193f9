import { readFile } from "node:fs/promises";
import type { FastifyInstance } from "fastify";

/** Each route's file in the build's console folder, and its type. */
const files = {
  "/console": ["index.html", "text/html"],
  "/console/console.js": ["console.js", "text/javascript"],
  "/console/console.css": ["console.css", "text/css"],
  "/console/icon.svg": ["icon.svg", "image/svg+xml"],
};

/** The page holds a token and shows tenants' text, so it may reach only this origin and may parse no markup. */
const policy = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join("; ");

const headers = {
  "content-security-policy": policy,
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-cache",
};

/** The console's files are the same for everyone. It reads boards like every other client, with a token. */
export function serveConsole(app: FastifyInstance): void {
  for (const [route, [name, type]] of Object.entries(files)) {
    let contents: Buffer | undefined;
    app.get(route, async (_request, reply) => {
      contents ??= await readFile(new URL(`console/${name}`, import.meta.url));
      return reply.headers(headers).type(`${type}; charset=utf-8`).send(contents);
    });
  }
  app.get("/console/", async (_request, reply) => reply.redirect("../console"));
}
