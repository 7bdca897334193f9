import { connect } from "node:net";
import type { ToxicDirection, ToxicType } from "toxiproxy-node-client";
import type { Link } from "#harness/toxiproxy";
import type { Fault } from "./fault.ts";
import type { Tier } from "./rig.ts";

/** Longer than a hasty caller waits. */
const delayMs = 350;
/** The first cuts nearly every exchange, in its head or its body. The second lets a few through. */
const cutBytesMax = { "every link": 300, "one link": 3000 };
const cutAfterBytes = cutBytesMax["one link"];

/** Both the request and its reply are longer than `cutAfterBytes`. */
function requestFor(tier: Tier) {
  const padding = "x".repeat(2 * cutAfterBytes);
  if (tier === "node to Redis") return `ECHO ${padding}\r\n`;
  return `GET /metrics HTTP/1.1\r\nhost: 127.0.0.1\r\nx-padding: ${padding}\r\n\r\n`;
}

export interface Exchange {
  bytes: number;
  /** From connecting until the connection has closed. */
  ms: number;
  code?: string;
}

/** One exchange of our own over a link, to see what the link does to it. */
export function probe(tier: Tier, link: Link): Promise<Exchange> {
  const began = performance.now();
  const seen: Exchange = { bytes: 0, ms: 0 };
  const socket = connect(link.port, "127.0.0.1");
  socket.write(requestFor(tier));
  socket.setTimeout(30_000, () => socket.destroy(Object.assign(new Error(), { code: "hung" })));
  socket.on("error", (error: NodeJS.ErrnoException) => (seen.code = error.code));
  socket.on("data", ({ length }) => {
    seen.bytes += length;
    if (seen.bytes > cutAfterBytes) socket.end();
  });
  return new Promise((resolve) =>
    socket.on("close", () => resolve({ ...seen, ms: performance.now() - began })),
  );
}

interface Toxin {
  toxics(bytes: number): [ToxicType, object][];
  shows(exchange: Exchange): boolean;
}

const isCut = ({ bytes }: Exchange) => bytes <= cutAfterBytes;
// Toxiproxy's timers and ours do not tick together.
const isLate = ({ ms }: Exchange) => ms >= delayMs - 5;

export const toxins = {
  timeout: {
    toxics: () => [["timeout", { timeout: delayMs }]],
    shows: (seen) => seen.bytes === 0 && isLate(seen),
  },
  // With jitter, requests on different connections overtake each other.
  latency: {
    toxics: () => [["latency", { latency: delayMs + 75, jitter: 75 }]],
    shows: (seen) => !isCut(seen) && isLate(seen),
  },
  reset: {
    toxics: () => [["reset_peer", { timeout: 0 }]],
    shows: ({ bytes, code }) => bytes === 0 && (code === "ECONNRESET" || code === "EPIPE"),
  },
  "cut-off": { toxics: (bytes) => [["limit_data", { bytes }]], shows: isCut },
  // Connections are kept alive, so something must close them before a slow close can matter.
  "slow close": {
    toxics: (bytes) => [
      ["limit_data", { bytes }],
      ["slow_close", { delay: delayMs }],
    ],
    shows: (seen) => isCut(seen) && isLate(seen),
  },
} satisfies Record<string, Toxin>;

export const tiers: Tier[] = ["client to router", "router to node", "node to Redis"];
const directions = { requests: "upstream", replies: "downstream" } satisfies Record<string, ToxicDirection>;

/** Every toxin in each direction. On every link of the tier nothing can hide it; on one link the router may. */
export function linkFaults(tier: Tier, reach: "every link" | "one link"): Fault[] {
  return Object.entries<Toxin>(toxins).flatMap(([toxin, { toxics, shows }]) =>
    Object.entries(directions).map(([way, direction]) => ({
      name: `${toxin} of ${way}, ${tier}, on ${reach}`,
      causesDoubt: reach === "every link",
      async inject({ rig, random }) {
        const links = reach === "every link" ? rig.links[tier] : [random.pick(rig.links[tier])];
        const poison = async (link: Link) => {
          const bytes = random.whole(20, cutBytesMax[reach]);
          for (const [type, attributes] of toxics(bytes)) await link.add(type, direction, attributes);
          const seen = await probe(tier, link);
          if (seen.code === "hung" || !shows(seen))
            throw new Error(`the ${toxin} did not show: ${JSON.stringify(seen)}`);
        };
        // What latency holds back must still arrive, late.
        const heal = () =>
          Promise.all(links.map((link) => (toxin === "latency" ? link.heal() : link.replace())));
        await Promise.all(links.map(poison)).catch((error) => heal().then(() => Promise.reject(error)));
        return heal;
      },
    })),
  );
}
