import { Member } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { header } from "#protocol/headers";
import { type Figure, throughput } from "../figures.ts";
import { contest, type Effort } from "../load/contest.ts";
import { Http } from "../load/http.ts";
import { startHaproxy } from "../peers/haproxy.ts";
import { startServer } from "../peers/programs.ts";
import { expectEqual, itemOf } from "../store.ts";

/** The router alone, in front of a server that only echoes. */
export async function proxy(effort: Effort): Promise<Figure[]> {
  const echo = await startServer("echo.mjs");
  const haproxy = await startHaproxy(echo.url);
  const router = new Member("router", await reservePort(), ["router", "--node", echo.url]);
  await router.start();

  const body = JSON.stringify({ rows: [itemOf(0)], idempotencyKey: itemOf(0).id });
  const through = (http: Http) => async (n: number) => {
    const headers = [header.board, `board_${n % 64}`, header.idempotent, "1"];
    expectEqual("the echo", (await http.post("/rpc/mutate.insert", body, headers)).text, body);
  };
  const [ours, theirs] = [new Http(router.url), new Http(haproxy.url)];
  const scores = await contest(effort, 64, {
    ours: { parts: { router: [router.program.pid], echo: [echo.program.pid] }, call: through(ours) },
    haproxy: { parts: { haproxy: [haproxy.program.pid], echo: [echo.program.pid] }, call: through(theirs) },
  });

  await Promise.all([
    ours.close(),
    theirs.close(),
    router.kill(),
    haproxy.program.kill(),
    echo.program.kill(),
  ]);
  return [throughput("The router alone", scores.ours, "HAProxy", scores.haproxy, 0.65)];
}
