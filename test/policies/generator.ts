// Random schemas, policies, users and requests, over so few values that they often meet.
import type { Random } from "../chaos/random.ts";
import { type Caller, columns, defaults, entityNames, type Model, references, typeOf } from "./model.ts";

export const subjects = ["ann", "bob", "cy"];
const idCounts = { projects: 5, members: 9, issues: 16, comments: 10 };

const me = { eq: { $claim: "sub" } };
const memberOf = (column: string, more = {}) => ({
  $exists: { entity: "members", where: { project: { eq: { $row: column } }, user: me, ...more } },
});
/** What applications write, and so what the planner has its own paths for. */
const usualRules = {
  projects: [
    memberOf("id"),
    { owner: me },
    { open: { eq: true } },
    { id: { in: { $claim: "app.projects" } } },
  ],
  members: [{ user: me }, memberOf("project"), memberOf("project", { rank: { gte: 2 } })],
  issues: [
    memberOf("project"),
    memberOf("project", { rank: { gte: { $row: "rank" } } }),
    memberOf("project", { rank: { eq: { $row: "rank" } } }),
    { owner: me },
    { project: { in: { $claim: "app.projects" } } },
    { rank: { lt: { $claim: "level" } } },
    { tags: { contains: { $claim: "sub" } } },
    { $exists: { entity: "members", where: { user: me, rank: { gte: 3 } } } },
  ],
  comments: [
    { $exists: { entity: "issues", where: { id: { eq: { $row: "issue" } }, ...memberOf("project") } } },
    { owner: me },
  ],
};

export class Generator {
  #notes = 0;

  constructor(readonly random: Random) {}

  some<Item>(most: number, make: () => Item, least = 1): Item[] {
    return Array.from({ length: this.random.whole(least, most) }, make);
  }

  maybe<Item>(chance: number, make: () => Item): Item | undefined {
    return this.random.chance(chance) ? make() : undefined;
  }

  /** Each has a form that no other text has, so that one in a reply can be told for what it is. */
  id(entity: string) {
    return `${entity[0]}#${this.random.whole(10, 9 + idCounts[entity])}`;
  }

  ids(entity: string, most: number) {
    return [...new Set(this.some(most, () => this.id(entity)))];
  }

  value(entity: string, column: string) {
    const { random } = this;
    if (column === "id") return this.id(entity);
    if (column === "project" || column === "issue") return this.id(`${column}s`);
    if (column === "code") return `code${random.whole(1, 40)}`;
    if (column === "note") return `n#${1000 + this.#notes++}`;
    if (column === "tags") return this.some(2, () => random.pick(subjects), 0);
    const type = typeOf(entity, column);
    return type === "text"
      ? random.pick(subjects)
      : type === "boolean"
        ? random.chance(0.5)
        : random.whole(0, 3);
  }

  fields(entity: string, chance: number) {
    const names = Object.keys(columns[entity]).filter((name) =>
      this.random.chance(name === "number" ? 0.05 : chance),
    );
    return Object.fromEntries(
      names.map((name) => [name, this.random.chance(0.07) ? null : this.value(entity, name)]),
    );
  }

  column(entity: string) {
    return this.random.pick(["id", ...Object.keys(columns[entity]).filter((name) => name !== "tags")]);
  }

  schema() {
    const { random } = this;
    const onDelete = Object.fromEntries(
      references.map(({ child }) => [child, random.pick(["cascade", "setNull", "restrict"])]),
    );
    const steps: object[] = entityNames.map((entity) => {
      const declared = { ...columns[entity] };
      for (const { column, parent } of references.filter(({ child }) => child === entity))
        declared[column] = { type: "text", references: { entity: parent, onDelete: onDelete[entity] } };
      for (const [column, value] of Object.entries(defaults[entity] ?? {}))
        declared[column] = { type: declared[column], default: value };
      return { kind: "declare", entity, columns: declared };
    });
    for (const entity of entityNames) {
      for (const [at, own] of this.some(4, () => this.some(3, () => this.column(entity)), 0).entries()) {
        const named = [
          ...new Set([this.maybe(0.5, () => Object.keys(columns[entity])[0]) ?? [], own].flat()),
        ];
        steps.push({ kind: "createIndex", entity, name: `index#${at}`, columns: named });
      }
    }
    const hasUniqueCode = random.chance(0.7);
    if (hasUniqueCode)
      steps.push({
        kind: "createIndex",
        entity: "issues",
        name: "index#code",
        columns: ["code"],
        unique: true,
      });
    return { steps, onDelete, hasUniqueCode };
  }

  /** Some are absent, of the wrong type, or shaped like a condition. */
  claims() {
    const { random } = this;
    const projects = random.pick<unknown>([
      this.ids("projects", 3),
      this.ids("projects", 3),
      [],
      [7],
      { ne: "" },
    ]);
    return { level: random.pick<unknown>([1, 2, 3, "3", { gte: 0 }, null]), app: { projects } };
  }

  where(entity: string, isPolicy: boolean, depth = 2, outer?: string): object {
    const { random } = this;
    const part = () => this.where(entity, isPolicy, depth - 1, outer);
    const shape = depth > 0 ? random.whole(0, 9) : 9;
    if (shape < 2) return { $and: this.some(3, part) };
    if (shape < 4) return { $or: this.some(3, part) };
    if (shape === 4) return { $not: part() };
    if (shape === 5) {
      const inner = random.pick(entityNames);
      return { $exists: { entity: inner, where: this.where(inner, isPolicy, depth - 1, entity) } };
    }
    if (isPolicy && random.chance(0.5)) return random.pick(usualRules[entity]);
    const column = this.column(entity);
    const value = () => this.value(entity, column);
    const linked =
      outer &&
      [...Object.keys(columns[outer]), "id"].filter((name) => kindOf(outer, name) === kindOf(entity, column));
    if (linked?.length && random.chance(0.7)) return { [column]: { eq: { $row: random.pick(linked) } } };
    if (["owner", "user"].includes(column) && random.chance(0.5)) return { [column]: me };
    const operator = random.pick(["eq", "eq", "eq", "in", "in", "ne", "lt", "gte", "isNull"]);
    const operand =
      operator === "in" ? this.some(4, value, 0) : operator === "isNull" ? random.chance(0.5) : value();
    return { [column]: { [operator]: operand } };
  }

  policy(entity: string) {
    const { random } = this;
    if (random.chance(0.08)) return {};
    const rule = (open: number) =>
      this.maybe(0.92, () =>
        random.chance(open)
          ? {}
          : random.chance(0.4)
            ? random.pick(usualRules[entity])
            : this.where(entity, true),
      );
    return {
      read: rule(0.1),
      insert: rule(0.5),
      update: rule(0.5),
      delete: rule(0.5),
      writable: this.maybe(0.3, () => Object.keys(columns[entity]).filter(() => random.chance(0.8))),
      sequences:
        entity === "issues"
          ? this.maybe(0.8, () => ({ number: random.pick(["all", "of/{project}"]) }))
          : undefined,
    };
  }

  search(entity = this.random.pick([...entityNames, "issues"])) {
    const order = () => ({ [this.column(entity)]: this.random.pick(["asc", "desc"]) });
    return {
      entity,
      where: this.maybe(0.7, () => this.where(entity, false)),
      orderBy: this.maybe(0.6, () => this.some(2, order)),
      limit: this.random.pick([1, 2, 5, 200]),
      count: this.random.chance(0.5),
    };
  }

  step(model: Model, caller: Caller, seq: number, entity = this.random.pick([...entityNames, "issues"])) {
    const { random } = this;
    const where = () => this.where(entity, false, 1);
    const seen = model.visible(entity, caller).map(({ id }) => id);
    const ids = seen.length > 0 && random.chance(0.5) ? [random.pick(seen)] : this.ids(entity, 2);
    const each = (make: (id: string) => unknown) => Object.fromEntries(ids.map((id) => [id, make(id)]));
    const amounts = "rank" in columns[entity] ? this.maybe(0.3, () => ({ rank: 1 })) : undefined;
    const increment = amounts && each(() => amounts);
    // These are right about hidden rows too.
    const expect = this.maybe(0.25, () => each((id) => model.tables[entity].get(id)?._seq ?? 1));
    const stray = caller.user && random.chance(0.03) && { stray: 1 };
    const kind = random.pick([
      "insert",
      "insert",
      "insert",
      "update",
      "update",
      "delete",
      "updateWhere",
      "deleteWhere",
      "check",
      "check",
    ]);
    switch (kind) {
      case "insert": {
        const rows = ids.map((id) => ({ id, ...this.fields(entity, 0.8), ...stray }));
        const sequenceOf = (id: string) =>
          random.pick(["all", `of/${rows.find((row) => row.id === id).project}`]);
        const next =
          entity === "issues" ? this.maybe(0.4, () => each((id) => ({ number: sequenceOf(id) }))) : undefined;
        return {
          kind,
          entity,
          rows,
          increment,
          next,
          onConflict: random.pick(["reject", "merge", "replace", "skip"]),
        };
      }
      case "update":
        return {
          kind,
          entity,
          rows: ids.map((id) => ({ id, ...this.fields(entity, 0.3), ...stray })),
          increment,
          expect,
        };
      case "delete":
        return { kind, entity, ids, expect };
      case "updateWhere":
        return { kind, entity, where: where(), set: this.fields(entity, 0.2), increment: amounts };
      case "deleteWhere":
        return { kind, entity, where: { $and: [where(), where()] } };
    }
    if (random.chance(0.4)) return { kind, entity, [random.pick(["exists", "absent"])]: ids, expect };
    const matching = where();
    const count = model.visible(
      entity,
      { ...caller, user: caller.user && random.chance(0.7) },
      matching,
    ).length;
    if (random.chance(0.5))
      return { kind, entity, where: matching, count: { [random.pick(["eq", "lte", "gte"])]: count } };
    const unchangedSince = JSON.stringify(matching).includes("$exists") ? undefined : random.whole(1, seq);
    return { kind, entity, where: matching, count: { eq: count }, unchangedSince };
  }
}

/** Columns of one kind hold the same values. */
function kindOf(entity: string, column: string) {
  if (column === "id") return entity;
  return (
    { project: "projects", issue: "issues", user: "owner", number: "rank", tags: `${entity} tags` }[column] ??
    column
  );
}
