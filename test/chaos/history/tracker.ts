// The application that puts a board's rules to the test. Its ids and values are few, so that callers collide.
import type { Random } from "../random.ts";
import type { Column, Invariant, Row, RowStep, SchemaStep, Where } from "./format.ts";

const text: Column = { type: "text" };
const integer: Column = { type: "integer" };
const refers = (entity: string, onDelete: NonNullable<Column["references"]>["onDelete"]): Column => ({
  ...text,
  references: { entity, onDelete },
});
const declare = (entity: string, columns: Record<string, Column>): SchemaStep => ({
  kind: "declare",
  entity,
  columns,
});
const index = (entity: string, column: string, unique = false): SchemaStep => ({
  kind: "createIndex",
  entity,
  name: column,
  columns: [column],
  unique,
});
const idsOf = (prefix: string, count: number) => Array.from({ length: count }, (_, n) => `${prefix}${n}`);

const [teams, users, accounts, shifts] = [idsOf("t", 3), idsOf("u", 4), idsOf("a", 3), idsOf("s", 4)];
/** Enough for a job of several steps, where a step is a kilobyte. */
const notes = idsOf("n", 12);

export const schema: SchemaStep[] = [
  declare("teams", { visits: integer }),
  declare("users", { mail: text, team: refers("teams", "restrict") }),
  index("users", "mail", true),
  declare("issues", {
    number: integer,
    votes: integer,
    team: refers("teams", "cascade"),
    owner: refers("users", "setNull"),
  }),
  index("issues", "number", true),
  declare("comments", { issue: refers("issues", "cascade") }),
  declare("accounts", { balance: integer }),
  declare("shifts", { on: { type: "boolean" } }),
  index("shifts", "on"),
  declare("notes", { code: text, size: integer, team: text }),
];

const merge = (entity: string, ...rows: Row[]): RowStep & { kind: "insert" } => ({
  kind: "insert",
  entity,
  rows,
  onConflict: "merge",
});

/** However often it is sent, it is applied only while the bank is empty. */
export const firstRows: RowStep[] = [
  { kind: "insert", entity: "accounts", rows: accounts.map((id) => ({ id, balance: 100 })) },
  merge("teams", { id: "home" }, ...teams.map((id) => ({ id }))),
  merge("users", { id: "u0", team: "t0" }, { id: "u1" }),
  merge("shifts", { id: "s0", on: true }, { id: "s1", on: true }),
  merge("notes", ...notes.map((id) => ({ id, code: id, team: "home" }))),
];

export const invariants: Invariant[] = [
  { lie: "wrong total", entity: "accounts", where: {}, sum: "balance", min: 300, max: 300 },
  { lie: "write skew", entity: "shifts", where: { on: true }, min: 1, max: 3 },
];

/** Writes to teams, users, issues and comments. `fresh` is a number that no other write has. */
export function drawBatch(random: Random, fresh: number): RowStep[] {
  const [team, user] = [random.pick(teams), random.pick(users)];
  const mail = `${random.whole(0, 3)}@example.com`;
  const owner = random.pick([user, null]);
  const numbered = (...ids: string[]): RowStep => ({
    ...merge("issues", ...ids.map((id) => ({ id, team, owner }))),
    next: Object.fromEntries(ids.map((id) => [id, { number: "issues" }])),
  });
  const issue = `i${random.whole(0, 2)}`;
  const comment = merge("comments", { id: `c${random.whole(0, 3)}`, issue });
  const visit = { ...merge("teams", { id: team }), increment: { [team]: { visits: 1 } } };
  return random.pick<RowStep[]>([
    [visit],
    [visit, numbered(`fresh${fresh}`)],
    [numbered(`fresh${fresh}`, issue)],
    [comment, numbered(issue)],
    [comment],
    [merge("users", { id: user, mail })],
    [{ kind: "insert", entity: "users", rows: [{ id: user, mail, team }] }],
    [{ kind: "update", entity: "users", rows: [{ id: user, mail, team: random.pick([team, null]) }] }],
    [{ kind: "delete", entity: "users", ids: [user] }],
    [{ kind: "delete", entity: "teams", ids: [team] }],
    [{ kind: "deleteWhere", entity: "issues", where: { team } }],
    [{ kind: "updateWhere", entity: "issues", where: { team }, set: { owner }, increment: { votes: 1 } }],
    [numbered(`fresh${fresh}`), { kind: "check", entity: "issues", where: { team }, count: { lte: 2 } }],
  ]);
}

/** Writes to the rows that jobs go through. Some have a value that a job under way cannot take. */
export function drawNoteBatch(random: Random, fresh: number): RowStep[] {
  const id = random.pick(notes);
  const code = random.chance(0.1) ? random.pick(notes) : `code${fresh}`;
  const size = random.pick([fresh, fresh, `${fresh}`, `${fresh}`, null]);
  const team = random.chance(0.3) ? random.pick(teams) : "home";
  return random.pick<RowStep[]>([
    [merge("notes", { id, code, team })],
    [merge("notes", { id, code }, { id: `${id}+`, code: `other${fresh}` })],
    [merge("notes", { id, size: random.chance(0.1) ? "large" : size })],
    [{ kind: "updateWhere", entity: "notes", where: { id: { gte: id } }, set: { size } }],
    [{ kind: "updateWhere", entity: "notes", where: { id: { gte: id } }, set: { team } }],
    [{ kind: "delete", entity: "notes", ids: [id, `${id}+`] }],
  ]);
}

/** Each begins with a step that fails on a board which has no schema. */
export function drawChange(random: Random): SchemaStep[] {
  const entity = "notes";
  const retype: SchemaStep = {
    kind: "retypeColumn",
    entity,
    column: "size",
    to: random.pick(["text", "integer"]),
  };
  const anew = (column: string, unique = false): SchemaStep[] => [
    { kind: "dropIndex", entity, name: column },
    index(entity, column, unique),
  ];
  const team = random.pick([text, refers("teams", "setNull"), refers("teams", "restrict")]);
  return random.pick([
    [retype],
    [retype, ...anew("code", true)],
    anew("code", random.chance(0.5)),
    anew("size"),
    [...anew("size"), declare(entity, { team })],
  ]);
}

/** It reads one range, and what it writes is right only if that has not changed. */
export interface Transaction {
  entity: string;
  where: Where;
  decide(rows: Row[]): RowStep | undefined;
}

export function drawTransaction(random: Random): Transaction {
  if (random.chance(0.35)) {
    // Balances are set and not incremented, so that a lost update changes the total.
    const transfer = (rows: Row[]): RowStep | undefined => {
      const from = random.pick(rows);
      const to = random.pick(rows.filter((row) => row !== from));
      if (!to) return undefined;
      const amount = random.whole(1, 20);
      const moved = ({ id, balance }: Row, by: number) => ({ id, balance: Number(balance) + by });
      return { kind: "update", entity: "accounts", rows: [moved(from, -amount), moved(to, amount)] };
    };
    return { entity: "accounts", where: {}, decide: transfer };
  }
  // Two of these write different rows, so only the check of the range keeps them apart.
  const entity = "shifts";
  const changeShift = (on: Row[]): RowStep | undefined => {
    if (on.length === 0) return undefined;
    const off = shifts.filter((id) => !on.some((row) => row.id === id));
    if (on.length === 1 || (on.length === 2 && random.chance(0.3)))
      return merge(entity, { id: random.pick(off), on: true });
    const { id } = random.pick(on);
    return random.chance(0.5)
      ? { kind: "delete", entity, ids: [id] }
      : { kind: "update", entity, rows: [{ id, on: false }] };
  };
  return { entity, where: { on: true }, decide: changeShift };
}
