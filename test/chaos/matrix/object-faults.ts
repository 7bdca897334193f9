import type { Member } from "#harness/cluster";
import type { S3Proxy, S3Request } from "#harness/s3";
import { until } from "#harness/until";
import type { Fault } from "./fault.ts";
import { realmName } from "./rig.ts";
import type { Round } from "./round.ts";

/** Enough that a retry inside the S3 client does not hide them all. */
const hitsMin = 4;

export function isOfLog({ key, body, method }: S3Request, name: string) {
  return (method === "DELETE" ? String(body) : key).includes(`/${name}/`);
}

/** A warm node may have all that it needs. So once the fault has begun, one starts afresh, and must refuse both logs. */
async function meetCold(round: Round, begin: () => void) {
  const { nodes } = round.rig.cluster;
  for (const kind of ["board", "realm"]) {
    const flushes = (node: Member) =>
      node.metric("lakefront_node_checkpoints_total", { kind, result: "written" });
    await until(`the ${kind} has been flushed`, async () =>
      (await Promise.all(nodes.map(flushes))).some(Boolean),
    );
  }
  begin();
  await nodes[0].restart();
  await round.provoke("setbacks", async () => {});
  await until("the node names the cause", async () =>
    /objects_/.test(`${(await nodes[0].health()).conditions}`),
  );
}

/** `strike` gets a function that says which requests the fault is for, and counts them. */
function objectFault(
  name: string,
  methods: S3Request["method"][],
  strike: (proxy: S3Proxy, hits: (request: S3Request) => boolean) => void,
  { setsBack = false } = {},
): Fault {
  return {
    name,
    causesDoubt: false,
    async inject(round) {
      const { proxies, boards } = round.rig;
      const hit: S3Request[] = [];
      const begin = () => {
        for (const proxy of proxies)
          strike(proxy, (request) => methods.includes(request.method) && hit.push(request) > 0);
      };
      await (setsBack ? meetCold(round, begin) : begin());
      await until("it has struck the board and the realm", () =>
        [boards[0], realmName].every(
          (log) => hit.filter((request) => isOfLog(request, log)).length >= hitsMin,
        ),
      );
      return async () => {
        for (const proxy of proxies) proxy.heal();
      };
    },
  };
}

const everyMethod: S3Request["method"][] = ["GET", "PUT", "LIST", "DELETE"];

export const objectFaults: Fault[] = [
  objectFault("the object store is slow", ["PUT"], (proxy, hits) => {
    proxy.delayMs = 100;
    proxy.answer = (request) => void hits(request);
  }),
  {
    name: "the object store is down",
    causesDoubt: false,
    async inject(round) {
      const { proxies } = round.rig;
      await meetCold(round, () => {
        for (const proxy of proxies) proxy.isDown = true;
      });
      return async () => {
        for (const proxy of proxies) proxy.heal();
      };
    },
  },
  objectFault(
    "the object store answers 503",
    everyMethod,
    (proxy, hits) => {
      proxy.answer = (request) => (hits(request) ? 503 : undefined);
    },
    { setsBack: true },
  ),
  objectFault("the object store loses its replies to writes", ["PUT", "DELETE"], (proxy, hits) => {
    proxy.loseReply = hits;
  }),
  objectFault(
    "the object store returns damaged bytes",
    ["GET"],
    (proxy, hits) => {
      proxy.damage = hits;
    },
    { setsBack: true },
  ),
  objectFault("uploads are damaged on their way", ["PUT"], (proxy, hits) => {
    proxy.damage = hits;
  }),
];
