import { startS3 } from "#harness/s3";
import { type Figure, throughput } from "../figures.ts";
import { contest, type Effort, type Entrant } from "../load/contest.ts";
import { Pg } from "../peers/pg.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling, itemOf, itemsToPage, type Library, pages, statusOf } from "../store.ts";

/** One program, on `lakefront/client` and on `pg`. */
export async function direct(effort: Effort & { matching?: string }): Promise<Figure[]> {
  const bucket = await startS3();
  const [product, pg] = await Promise.all([Product.start({ objects: bucket }), Pg.start()]);
  const libraries = [product.throughClient(), pg] as const;
  const figures: Figure[] = [];
  const compare = async (
    work: string,
    clients: number,
    target: number,
    entrantOf: (library: Library) => Entrant | Filling,
  ): Promise<void> => {
    if (!new RegExp(effort.matching ?? "", "i").test(work)) return;
    console.error(`  ${work}`);
    const entrants = { ours: entrantOf(libraries[0]), theirs: entrantOf(libraries[1]) };
    const { ours, theirs } = await contest(effort, clients, entrants);
    for (const entrant of Object.values(entrants)) if (entrant instanceof Filling) await entrant.check();
    figures.push(throughput(work, ours, "`pg`", theirs, target));
  };

  // The writes come first, so that PostgreSQL's do not pay for the index of the pages.
  await compare("Keyed inserts, 64 boards", 64, 1.5, (library) => new Filling(library, "spread", 64));
  await compare("Keyed inserts, one board", 64, 8, (library) => new Filling(library, "single"));
  await compare("One caller's inserts", 1, 0.5, (library) => new Filling(library, "alone"));

  for (const library of libraries) await library.loadIndexed("pages", itemsToPage());
  await compare("A row by id, of 50,000", 64, 1.5, (library) => ({
    parts: library.parts,
    async call(n) {
      const { id, title } = itemOf((n * 7919) % pages.rowCount);
      expectEqual("the row", (await library.get("pages", id))[0]?.title, title);
    },
  }));
  const paging = (amountMin: () => number) => (library: Library) => ({
    parts: library.parts,
    call: async (n: number) =>
      expectEqual("the rows", (await library.page("pages", statusOf(n), amountMin())).length, pages.pageRows),
  });
  let searches = 0;
  await compare(
    "A filtered page of 50, asked for before",
    64,
    1.5,
    paging(() => 0),
  );
  await compare(
    "A filtered page of 50, a new one",
    64,
    1.5,
    paging(() => -++searches),
  );

  await Promise.all([product.stop(), pg.stop(), bucket.kill()]);
  return figures;
}
