import { join } from "node:path";
import { connect } from "#client/node";
import { Member } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { header } from "#protocol/headers";
import { type Figure, throughput } from "../figures.ts";
import { contest, type Effort } from "../load/contest.ts";
import { Http } from "../load/http.ts";
import { startHaproxy } from "../peers/haproxy.ts";
import { startListener, startServer } from "../peers/programs.ts";
import { expectEqual, itemOf } from "../store.ts";

async function startRouter(node: string): Promise<Member> {
  const router = new Member("router", await reservePort(), ["router", "--node", node]);
  await router.start();
  return router;
}

const boardOf = (n: number): string => `board_${n % 64}`;

/** The router alone, in front of a server that only echoes. */
export async function proxy(effort: Effort): Promise<Figure[]> {
  const echo = await startServer("echo.mjs");
  const framedEcho = await startListener(["--import", "tsx", join(import.meta.dirname, "../framed-echo.ts")]);
  const haproxy = await startHaproxy(echo.url);
  const [router, framedRouter] = [await startRouter(echo.url), await startRouter(framedEcho.url)];

  const rows = [itemOf(0)];
  const body = JSON.stringify({ rows, idempotencyKey: itemOf(0).id });
  const through = (http: Http) => async (n: number) => {
    const headers = [header.board, boardOf(n), header.idempotent, "1"];
    expectEqual("the echo", (await http.post("/rpc/mutate.insert", body, headers)).text, body);
  };
  const [ours, theirs] = [new Http(router.url), new Http(haproxy.url)];
  const client = connect({ url: framedRouter.url, join: false });
  const scores = await contest(effort, 64, {
    ours: { parts: { router: [router.program.pid], echo: [echo.program.pid] }, call: through(ours) },
    framed: {
      parts: { router: [framedRouter.program.pid], echo: [framedEcho.program.pid] },
      call: async (n) =>
        expectEqual("a write", (await client.board(boardOf(n)).insert(rows)).outcome, "accepted"),
    },
    haproxy: { parts: { haproxy: [haproxy.program.pid], echo: [echo.program.pid] }, call: through(theirs) },
  });

  const programs = [router, framedRouter, haproxy, echo, framedEcho].map(({ program }) => program);
  await Promise.all([ours.close(), theirs.close(), ...programs.map((program) => program.kill())]);
  return [
    throughput("The router alone, by HTTP", scores.ours, "HAProxy", scores.haproxy, 0.65),
    throughput("The router alone, in frames", scores.framed, "HAProxy", scores.haproxy, 2),
  ];
}
