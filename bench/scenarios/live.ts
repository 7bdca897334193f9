import { connect } from "#client/node";
import { type Figure, figure } from "../figures.ts";
import { contest, type Effort, type Entrant, type Score } from "../load/contest.ts";
import { quantile, repeat } from "../load/loops.ts";
import { sum } from "../load/usage.ts";
import { Product } from "../product.ts";
import { expectEqual } from "../store.ts";

const sizes = { few: 1000, many: 10_000 };
/** A project's members, each of whom has one live query. */
const concerned = 10;
const rowsPerProject = 20;
/** Clients, and so sockets, that the queries are spread over. */
const clientCount = 50;
/** Both boards have as many rows, and writes go round the same projects. */
const projectCount = sizes.many / concerned;
const writtenProjects = sizes.few / concerned;

interface Timed extends Entrant {
  /** From sending each write to its receipt, and to the last of its deliveries. */
  timings: { writeMs: number; deliveryMs: number }[];
  close(): Promise<unknown>;
}

/** A board with so many distinct live queries. A call is one write, and lasts until all that it concerns have it. */
async function boardWith(product: Product, queryCount: number): Promise<Timed> {
  const { url, router } = product.cluster;
  const name = `live${queryCount}`;
  const boardOf = () => connect({ url, token: router.token }).board(name);
  const writer = boardOf();
  await writer.changeSchema([
    { kind: "declare", columns: { project: "text", rank: "integer", title: "text" } },
    { kind: "createIndex", name: "byProject", columns: ["project", "rank"] },
  ]);
  await repeat(rowsPerProject, 1, (rank) =>
    writer.insert(
      Array.from({ length: projectCount }, (_, n) => ({
        id: `${n}.${rank}`,
        project: `p${n}`,
        rank,
        title: "",
      })),
    ),
  );

  let delivered = (_project: number, _title: unknown): void => {};
  const readers = Array.from({ length: clientCount }, boardOf);
  const queries = Array.from({ length: queryCount }, (_, n) =>
    // Each has a limit of its own, so that none shares another's work.
    (readers[n % clientCount] as typeof writer).live({
      where: { project: `p${Math.floor(n / concerned)}` },
      orderBy: [{ rank: "asc" }],
      limit: rowsPerProject - (n % concerned),
      onInterrupted(error) {
        if (error._tag === "Overloaded") throw error;
      },
    }),
  );
  await repeat(queryCount, 32, async (n) => {
    const query = queries[n] as (typeof queries)[number];
    await query.next();
    void (async () => {
      for await (const { rows } of query) delivered(Math.floor(n / concerned), rows[0]?.title);
    })();
  });

  const timings: Timed["timings"] = [];
  let written = 0;
  async function call(): Promise<void> {
    const project = written % writtenProjects;
    const title = `Edit ${++written}`;
    const sentAt = performance.now();
    const delivery = new Promise<number>((resolve) => {
      let left = concerned;
      delivered = (own, shown) => {
        expectEqual("a delivery", `${own} ${shown}`, `${project} ${title}`);
        if (--left === 0) resolve(performance.now() - sentAt);
      };
    });
    expectEqual("an update", (await writer.update([{ id: `${project}.0`, title }])).outcome, "accepted");
    timings.push({ writeMs: performance.now() - sentAt, deliveryMs: await delivery });
  }
  return {
    call,
    parts: product.parts,
    timings,
    close: () => Promise.all(queries.map((query) => query.return())),
  };
}

/** What a write that concerns ten live queries costs among many others, and how soon all ten have it. */
export async function live(effort: Effort): Promise<Figure[]> {
  // A cluster each, so that what idle queries cost is paid by their own.
  const products = [await Product.start(), await Product.start()] as const;
  const [few, many] = [await boardWith(products[0], sizes.few), await boardWith(products[1], sizes.many)];
  const scores = await contest(effort, 1, { few, many });
  await Promise.all([few.close(), many.close()]);
  await Promise.all(products.map((product) => product.stop()));

  const cost = ({ cpuMicros: { load: _, ...parts } }: Score): number => sum(Object.values(parts));
  const counted = many.timings.slice(-Math.floor(scores.many.perSecond * effort.seconds * effort.rounds));
  const delay = (name: string, share: number): Omit<Figure, "target"> => ({
    work: `From a write to the last of its ten deliveries, ${name}, among 10,000 live queries`,
    unit: "ms",
    value: quantile(
      counted.map(({ deliveryMs }) => deliveryMs),
      share,
    ),
    beside: {
      name: "its receipt",
      value: quantile(
        counted.map(({ writeMs }) => writeMs),
        share,
      ),
    },
  });
  return [
    figure({
      work: "CPU for a write that concerns ten of 10,000 live queries",
      unit: "µs",
      value: cost(scores.many),
      cpuMicros: scores.many.cpuMicros,
      beside: { name: "ten of 1,000", value: cost(scores.few), cpuMicros: scores.few.cpuMicros },
      target: { atMost: 2 },
    }),
    figure(delay("p50", 0.5)),
    figure({ ...delay("p99", 0.99), target: { atMost: 2 } }),
  ];
}
