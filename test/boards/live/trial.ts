// Random live queries, of users and of the board's owner, held to `rows.find` through random writes.
import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";
import { connect } from "#client/node";
import type { Cluster } from "#harness/cluster";
import { until } from "#harness/until";
import { columns, Model } from "../../../apps/node/test/find-model.ts";
import { Random } from "../../chaos/random.ts";

const entities = ["items", "others"];
const withoutWatermark = ({ rows, count, cursor }) => ({ rows, count, cursor });

/** One query, with all that `rows.find` and `live` have said of it. */
class Followed {
  /** By watermark, in order. A failure has the watermark of the write before it. */
  readonly found: { watermark: number; page?: object; error?: string }[] = [];
  /** `isFirst` is for the first result of an iterator. */
  readonly yielded: { watermark: number; page: object; isFirst: boolean }[] = [];
  readonly errors: { tag: string; after: number }[] = [];
  #live;

  constructor(
    readonly input,
    readonly finder,
    readonly follower,
  ) {}

  async find(watermark: number) {
    try {
      const page = await this.finder.find(this.input);
      this.found.push({ watermark: page.watermark, page: withoutWatermark(page) });
    } catch (error) {
      this.found.push({ watermark, error: error._tag });
    }
  }

  /** Begins again if it has failed. */
  async follow() {
    if (this.#live) return;
    this.#live = this.follower.live(this.input);
    let after = this.found.at(-1).watermark;
    let isFirst = true;
    try {
      for await (const result of this.#live) {
        this.yielded.push({ watermark: result.watermark, page: withoutWatermark(result), isFirst });
        [after, isFirst] = [result.watermark, false];
      }
    } catch (error) {
      this.errors.push({ tag: error._tag, after });
    }
    this.#live = undefined;
  }

  /** A query that `rows.find` fails on may go on, if the row that fails is one that it need not read. */
  get isSettled() {
    const { page } = this.found.at(-1);
    if (page) void this.follow();
    return !page || isDeepStrictEqual(this.yielded.at(-1)?.page, page);
  }

  stop() {
    return this.#live?.return();
  }

  check(about: string) {
    for (const [at, { watermark, page, isFirst }] of this.yielded.entries()) {
      const fresh = this.found.findLast((each) => each.watermark <= watermark);
      // Most of this test's time would go to `toEqual`.
      if (fresh.page && !isDeepStrictEqual(page, fresh.page))
        expect(page, `at ${watermark}, ${about}`).toStrictEqual(fresh.page);
      if (isFirst) continue;
      const before = this.yielded[at - 1];
      expect(watermark, about).toBeGreaterThan(before.watermark);
      expect(isDeepStrictEqual(page, before.page), `the same twice at ${watermark}, ${about}`).toBe(false);
    }
    for (const { tag, after } of this.errors) {
      const ofFind = this.found.filter(({ watermark }) => watermark >= after).map(({ error }) => error);
      expect(ofFind, about).toContain(tag);
    }
  }
}

export class Trial {
  readonly board: string;
  readonly random: Random;
  readonly queries: Followed[] = [];
  readonly #cluster: Cluster;
  readonly #seed: number;
  readonly #model: Model;
  readonly #owner;
  #labels: string[] = [];
  #lastWatermark = 0;

  constructor(cluster: Cluster, seed: number) {
    this.#cluster = cluster;
    this.#seed = seed;
    this.board = `live_${seed}`;
    this.random = new Random(seed);
    this.#model = new Model(this.random);
    this.#owner = connect({ url: cluster.url, token: cluster.router.token }).board(this.board);
  }

  /** Each query is followed through one of `urls`. */
  async start(queryCount: number, urls: string[]) {
    const { random } = this;
    await this.#create();
    this.#labels = this.#model.rows(30).flatMap(({ label }) => label ?? []);
    const tokens = [this.#cluster.router.token];
    for (const sub of ["ann", "bob", "cy"]) {
      const claims = { label: random.pick(this.#labels), item: random.pick([1, "a", true]) };
      tokens.push(await this.#cluster.token({ sub, verbs: ["user"], ...claims }));
    }
    const through = new Map(
      [this.#cluster.url, ...urls].map((url) => [url, tokens.map((token) => connect({ url, token }))]),
    );
    while (this.queries.length < queryCount) {
      const who = random.chance(0.5) ? 0 : random.whole(1, 3);
      const [finder, follower] = [this.#cluster.url, random.pick(urls)].map((url) =>
        through.get(url)[who].board(this.board),
      );
      // Equal inputs, of one caller or of two, are where sharing could go wrong.
      const twin = random.chance(0.2) && random.pick(this.queries)?.input;
      this.queries.push(new Followed(twin || (await this.#input(finder)), finder, follower));
    }
    await this.#findAll();
    await this.settle();
  }

  /** One random write. */
  async step() {
    const { random } = this;
    if (random.chance(0.12)) await this.#write(this.#owner.changeSchema([this.#schemaStep()]));
    else await this.#write(this.#owner.batch(this.#some(random.pick([1, 1, 2, 4]), () => this.#rowStep())));
  }

  async dropAndReopen() {
    await this.#write(this.#owner.drop());
    await this.#write(this.#owner.reopen());
    await this.#create();
  }

  /** Waits until each live result is the latest. */
  async settle() {
    const late = () => this.queries.filter((query) => !query.isSettled);
    await until("every live result is the latest", () => late().length === 0, 45_000).catch(() => {
      const [query] = late();
      expect(query.yielded.at(-1)?.page, this.#about(query)).toStrictEqual(query.found.at(-1).page);
    });
  }

  /** Answers how many results have been checked. */
  async finish() {
    await this.settle();
    await Promise.all(this.queries.map((query) => query.stop()));
    for (const query of this.queries) query.check(this.#about(query));
    return this.queries.reduce((sum, { yielded }) => sum + yielded.length, 0);
  }

  #about({ input }: Followed) {
    return `seed ${this.#seed}: ${JSON.stringify(input)}`;
  }

  async #create() {
    const indexes = this.#model.indexes.filter(({ unique }) => !unique);
    await this.#write(
      this.#owner.changeSchema([
        ...entities.map((entity) => ({ kind: "declare", entity, columns })),
        ...indexes.map((index) => ({ kind: "createIndex", ...index })),
        ...entities.map((entity) => ({ kind: "policy", entity, read: this.#rule(entity) })),
      ]),
    );
    const fill = (entity) => ({
      kind: "insert",
      entity,
      rows: this.#model.rows(entity === "items" ? 40 : 12),
    });
    await this.#write(this.#owner.batch(entities.map(fill)));
  }

  async #write(write) {
    const { outcome, error } = await write;
    expect(outcome, JSON.stringify(error)).not.toBe("uncertain");
    await this.#findAll();
  }

  async #findAll() {
    const { watermark } = await this.#owner.get([]).catch(() => ({ watermark: this.#lastWatermark + 1 }));
    this.#lastWatermark = watermark;
    await Promise.all(this.queries.map((query) => query.find(watermark)));
  }

  async #input(finder) {
    const { random } = this;
    const { input } = this.#model.search();
    if (random.chance(0.25)) input.where = this.#rule("items");
    Object.assign(input, { limit: random.pick([0, 1, 2, 3, 5, 8, 1000]), count: random.chance(0.4) });
    if (random.chance(0.2)) input.cursor = (await finder.find({ ...input, limit: 2 })).cursor;
    return input;
  }

  /** The usual shapes of a policy. */
  #rule(entity: string) {
    const { random } = this;
    const own = { label: { $claim: "label" } };
    const via = (other, column, where) => ({
      $exists: { entity: other, where: { [column]: { $row: column }, ...where } },
    });
    const member = via(entity === "items" ? "others" : "items", random.pick(["text", "integer"]), own);
    return random.pick([
      {},
      own,
      member,
      member,
      { $not: member },
      { $or: [own, member] },
      { ...member, text: random.pick(this.#labels) ?? "" },
      via("others", "date", via("items", "text", own)),
      { json: { contains: { $claim: "item" } } },
      { integer: { gte: random.pick([0, 15]), lt: random.pick([2, 17, 256]) } },
    ]);
  }

  #rowStep() {
    const { random } = this;
    const entity = random.chance(0.7) ? "items" : "others";
    const shown = this.queries.flatMap(({ found }) => found.at(-1).page?.rows.slice(0, 3) ?? []);
    const ids = [...new Set([...this.#model.ids(2), ...this.#some(2, () => random.pick(shown)?.id ?? "a")])];
    const rows = this.#model.rows(8).map((row, at) => ({ ...row, id: ids[at] ?? row.id }));
    const distinct = [...new Map(rows.slice(0, random.whole(1, 8)).map((row) => [row.id, row])).values()];
    const column = random.pick([...Object.keys(columns), "label", "text"]);
    const one = (row) => ({ id: row.id, [column]: row[column] ?? null });
    return random.pick([
      { kind: "insert", entity, rows: distinct, onConflict: "replace" },
      { kind: "insert", entity, rows: distinct.map(one), onConflict: "merge" },
      { kind: "deleteWhere", entity, where: { id: { in: ids } } },
      { kind: "updateWhere", entity, where: { id: { in: ids } }, set: { [column]: rows[0][column] ?? null } },
      {
        kind: "updateWhere",
        entity,
        where: { label: random.pick(this.#labels) },
        set: { text: rows[0].text ?? null },
      },
      // A large row's arrays are kept as text.
      {
        kind: "insert",
        entity,
        onConflict: "merge",
        rows: [{ id: ids[0], json: ["x".repeat(17_000), rows[0].boolean ?? "a"] }],
      },
    ]);
  }

  #schemaStep() {
    const { random } = this;
    const entity = random.pick(entities);
    return random.pick([
      { kind: "policy", entity, read: this.#rule(entity) },
      { kind: "policy", entity, read: this.#rule(entity) },
      { kind: "createIndex", entity, name: `later${random.whole(0, 99)}`, columns: ["label", "text"] },
      { kind: "dropColumn", entity, column: random.pick(["float", "timestamp"]) },
      { kind: "renameColumn", entity, column: "serial", to: "unwritten" },
      { kind: "retypeColumn", entity, column: "number", to: random.pick(["text", "number"]) },
    ]);
  }

  #some(length: number, make) {
    return Array.from({ length }, make);
  }
}
