import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { reservePort } from "#harness/ports";
import { Program, scratchFolder } from "#harness/program";
import { provide } from "../../infra/tools/provide.mjs";
import { noteVersion } from "./programs.ts";

export async function startHaproxy(backendUrl: string): Promise<{ program: Program; url: string }> {
  const haproxy = await provide("haproxy");
  noteVersion("HAProxy", haproxy, "-v");
  const address = `127.0.0.1:${await reservePort()}`;
  const file = join(scratchFolder(), "haproxy.cfg");
  writeFileSync(
    file,
    `global
  nbthread 1
  maxconn 4096
listen proxy
  mode http
  bind ${address}
  http-reuse always
  timeout connect 2s
  timeout client 60s
  timeout server 60s
  server echo ${new URL(backendUrl).host}
`,
  );
  const program = new Program(haproxy, ["-db", "-f", file]);
  const url = `http://${address}`;
  await program.ready("HAProxy answers", async () => (await fetch(`${url}/health`)).ok);
  return { program, url };
}
