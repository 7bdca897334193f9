// Random rows, indexes and searches, and the SQL that must give the same answer as each search.
import type { Random } from "../../../test/chaos/random.ts";

/** What UTF-16, sort keys or separators could put out of order. */
const chars = [...'ab !"\0\u001f\u007féß\ud7ff\ue000\ufeff\uff21\ufffe\uffff\u{10000}😀\u{10ffff}'];
const safeMax = Number.MAX_SAFE_INTEGER;

const pools = {
  number: [0, 1, -1, 2, 0.5, -0.5, 16, 256, 1e-7, 0.1, 0.30000000000000004],
  integer: [0, 1, -1, 2, 15, 16, 17, -16, 256, 2 ** 32, safeMax, safeMax - 1, -safeMax],
  float: [0, 1, -1, 0.1, 1.0000000000000002, -1.0000000000000002, 5e-324, -5e-324, 1.5e300, -1.5e300],
  decimal: [
    ...["0", "-0.00", "1", "1.0", "01.00", "1.05", "1.5", "10", "9.99", "-1", "-1.5", "-10"],
    ...["0.000000000000000001", "-0.000000000000000001", "9007199254740993", "9007199254740992"],
    ...["99999999999999999999.999999999999999999", "-99999999999999999999.999999999999999999"],
  ],
  boolean: [true, false],
  date: ["0000-01-01", "0999-12-31", "1969-12-31", "1970-01-01", "2024-02-29", "2024-03-01", "9999-12-31"],
  timestamp: [
    ...["2024-03-01T00:00:00Z", "2024-02-29T23:00:00-01:00", "2024-03-01T05:30:00.000+05:30"],
    ...["2024-03-01T00:00:00.000001Z", "2024-03-01T00:00:00.0000019Z", "2024-03-01T00:00:00.1Z"],
    ...[
      "2024-03-01T00:00:10Z",
      "1969-12-31T23:59:59.5Z",
      "1969-12-31T23:59:59.9999999Z",
      "1970-01-01T00:00:00Z",
    ],
    ...["0000-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999-23:59"],
  ],
  json: [[], [1], [1, "a"], ["1", true], [[1], null], { a: 1 }, "a", 1],
};
const items = [1, "1", "a", true];

const casts = {
  text: "VARCHAR",
  number: "DOUBLE",
  integer: "DOUBLE",
  float: "DOUBLE",
  decimal: "DECIMAL(38, 18)",
  boolean: "BOOLEAN",
  date: "DATE",
  timestamp: "TIMESTAMPTZ",
};
const signs = { eq: "=", ne: "<>", lt: "<", lte: "<=", gt: ">", gte: ">=" };

/** A column of each type is named after it. `serial` is different in each row that has one. */
export const columns = {
  ...Object.fromEntries([...Object.keys(casts), "json"].map((type) => [type, type])),
  label: "text",
  serial: "integer",
};
const types = { ...columns, id: "text", _seq: "integer", unwritten: "text" };
const ordered = Object.keys(types).filter((column) => column !== "json" && column !== "unwritten");

export class Model {
  readonly #random: Random;
  readonly #ids: string[];
  readonly #texts: string[];
  /** Searches and indexes mostly use these few, or they would seldom meet. */
  readonly #usual: string[];
  readonly indexes: { name: string; columns: string[]; unique: boolean }[];
  #serial = 0;

  constructor(random: Random) {
    this.#random = random;
    const alphabet = this.#some(6, () => random.pick(chars));
    const text = (lengthMin) => this.#some(random.whole(lengthMin, 3), () => random.pick(alphabet)).join("");
    this.#ids = [...new Set(this.#some(250, () => text(1)))];
    this.#texts = this.#some(8, () => text(0));
    this.#usual = this.#some(3, () => random.pick(ordered));
    this.indexes = this.#some(5, (n) => {
      const columns = [...new Set(this.#some(random.whole(1, 3), () => this.#column(true)))];
      const unique = random.chance(0.3);
      const key = random.pick(["serial", "serial", "id"]);
      if (unique && !columns.includes(key)) columns.splice(random.whole(0, columns.length), 0, key);
      return { name: `index${n}`, columns, unique };
    });
  }

  ids(count: number) {
    return [...new Set(this.#some(count, () => this.#random.pick(this.#ids)))];
  }

  rows(count: number) {
    return this.ids(count).map((id) => {
      const filled = Object.keys(columns).filter(() => this.#random.chance(0.8));
      const valueFor = (column) => (column === "serial" ? ++this.#serial : this.#value(column));
      return { id, ...Object.fromEntries(filled.map((column) => [column, valueFor(column)])) };
    });
  }

  /** The input of `rows.find`, and a query for the ids of all its pages. */
  search() {
    const random = this.#random;
    const params = [];
    const aim = random.chance(0.6) ? random.pick(this.indexes).columns : [];
    const fixed = random.whole(0, aim.length);
    const parts = aim
      .slice(0, fixed)
      .map((column) => this.#comparison("t0", column, params, ["eq", "in", "isNull"]));
    if (aim[fixed] && random.chance(0.5))
      parts.push(this.#comparison("t0", aim[fixed], params, ["lt", "lte", "gt", "gte", "startsWith"]));
    if (random.chance(aim.length > 0 ? 0.25 : 0.85)) parts.push(this.#condition(0, 2, params));

    const by = random.chance(0.7) ? aim.slice(random.whole(0, fixed), random.whole(fixed, aim.length)) : [];
    by.push(...this.#some(random.pick([0, 0, 1, 1, 2]), () => this.#column()));
    const terms = by.map((column) => [column, random.pick(["asc", "desc"])]);
    const order = terms.map(([column, direction]) => `t0."${column}" ${direction} NULLS LAST, `).join("");
    const [where, condition] = joined("$and", parts);
    const input = {
      where,
      orderBy: terms.map(([column, direction]) => ({ [column]: direction })),
      select: random.chance(0.3) ? this.#some(random.whole(0, 2), () => this.#column()) : undefined,
    };
    return { input, sql: `SELECT id FROM items t0 WHERE ${condition} ORDER BY ${order}id`, params };
  }

  #condition(level: number, depth: number, params) {
    const random = this.#random;
    const table = `t${level}`;
    const kind =
      depth > 0 ? random.pick(["$and", "$or", "$or", "$not", "$exists", "json", "", "", "", ""]) : "";
    if (kind === "$and" || kind === "$or")
      return joined(
        kind,
        this.#some(random.pick([0, 1, 2, 2, 2, 3]), () => this.#condition(level, depth - 1, params)),
      );
    if (kind === "$not") {
      const [where, sql] = this.#condition(level, depth - 1, params);
      return [{ $not: where }, `NOT (${sql})`];
    }
    if (kind === "$exists" && level === 0) {
      const entity = random.pick(["items", "others"]);
      const column = this.#column();
      const outer = random.pick(ordered.filter((other) => types[other] === types[column]));
      const operator = random.pick(["eq", "eq", ...Object.keys(signs)]);
      const link = [
        { [column]: { [operator]: { $row: outer } } },
        `t1."${column}" ${signs[operator]} t0."${outer}"`,
      ];
      const [where, sql] = joined("$and", [link, this.#condition(1, depth - 1, params)]);
      return [{ $exists: { entity, where } }, `EXISTS (SELECT 1 FROM ${entity} t1 WHERE ${sql})`];
    }
    if (kind !== "json")
      return this.#comparison(table, this.#column(), params, [
        ...Object.keys(signs),
        "in",
        "isNull",
        "startsWith",
        "contains",
      ]);
    const item = random.pick(items);
    const list = `json_extract(${table}.json, '$[*]')::VARCHAR[]`;
    return [{ json: { contains: item } }, `list_contains(${list}, $${params.push(JSON.stringify(item))})`];
  }

  #comparison(table: string, column: string, params, operators: string[]) {
    const random = this.#random;
    const type = types[column];
    const operator = random.pick(
      operators.filter((name) => type === "text" || !/^(starts|contains)/.test(name)),
    );
    const name = `${table}."${column}"`;
    const operand = () => (random.chance(0.04) ? null : this.#value(column, true));
    const bound = (value) =>
      `$${params.push(value === null ? null : String(value))}::VARCHAR::${casts[type]}`;
    const on = (value) => ({ [column]: { [operator]: value } });
    if (operator === "isNull") {
      const isNull = random.chance(0.6);
      return [
        isNull && random.chance(0.5) ? { [column]: null } : on(isNull),
        `${name} IS ${isNull ? "" : "NOT "}NULL`,
      ];
    }
    if (operator === "in") {
      const values = this.#some(random.pick([0, 1, 2, 3, 3, 5]), operand);
      return [on(values), values.length > 0 ? `${name} IN (${values.map(bound)})` : "false"];
    }
    let value = operand();
    if (operator in signs) {
      const isBare = operator === "eq" && value !== null && random.chance(0.5);
      return [isBare ? { [column]: value } : on(value), `${name} ${signs[operator]} ${bound(value)}`];
    }
    value &&= [...value].slice(0, random.whole(0, 2)).join("");
    return [on(value), `${operator === "contains" ? operator : "starts_with"}(${name}, ${bound(value)})`];
  }

  #value(column: string, isOperand = false) {
    const random = this.#random;
    if (column === "id") return random.pick(this.#ids);
    if (column === "_seq") return random.whole(0, 12);
    if (column === "serial") return random.whole(0, this.#serial);
    if (column === "integer" && isOperand && random.chance(0.2)) return random.pick(pools.number);
    if (column === "decimal" && isOperand && random.chance(0.2)) return random.pick([1, 1.05, -1.5, 1e-18]);
    return random.pick(pools[column] ?? this.#texts);
  }

  /** An index cannot have a column that nothing has written. */
  #column(isIndexed = false) {
    if (!isIndexed && this.#random.chance(0.03)) return "unwritten";
    return this.#random.pick(this.#random.chance(0.7) ? this.#usual : ["id", ...ordered]);
  }

  #some(length: number, make) {
    return Array.from({ length }, (_, n) => make(n));
  }
}

function joined(kind: "$and" | "$or", parts) {
  const [word, neutral] = kind === "$and" ? [" AND ", "true"] : [" OR ", "false"];
  return [
    { [kind]: parts.map(([where]) => where) },
    parts.map(([, sql]) => `(${sql})`).join(word) || neutral,
  ];
}
