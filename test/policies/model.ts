// What a user may see and do, by docs/permissions.md. It shares no code with the product, and has no index or plan.

export type Row = ReturnType<typeof JSON.parse>;
type Tables = Record<string, Map<string, Row>>;

/** Without `user`, it may do anything. */
export interface Caller {
  user: boolean;
  claims: Record<string, unknown>;
}

export const columns = {
  projects: { owner: "text", open: "boolean", note: "text" },
  members: { project: "text", user: "text", rank: "integer", note: "text" },
  issues: {
    project: "text",
    owner: "text",
    rank: "integer",
    code: "text",
    number: "integer",
    tags: "json",
    note: "text",
  },
  comments: { issue: "text", owner: "text", open: "boolean", note: "text" },
};
export const entityNames = Object.keys(columns);
export const references = [
  { child: "members", column: "project", parent: "projects" },
  { child: "issues", column: "project", parent: "projects" },
  { child: "comments", column: "issue", parent: "issues" },
];
export const defaults = { members: { rank: 1 } };

export const typeOf = (entity: string, column: string) =>
  column === "id" ? "text" : columns[entity][column];

export class Fault {
  /** What the caller could read at the start of each step, up to the one that failed. */
  readable: Row[] = [];

  constructor(
    readonly tag: string,
    readonly id?: string,
    readonly isAbsent?: boolean,
  ) {}
}

type Truth = boolean | null;
const all = (truths: Truth[]): Truth =>
  truths.includes(false) ? false : truths.includes(null) ? null : true;
const not = (truth: Truth): Truth => (truth === null ? null : !truth);
const any = (truths: Truth[]): Truth => not(all(truths.map(not)));
const jsTypes = { text: "string", integer: "number", boolean: "boolean" };
/** The `_seq` of a row that the mutation under way has written. */
const unborn = Number.POSITIVE_INFINITY;

export class Model {
  tables: Tables = Object.fromEntries(entityNames.map((name) => [name, new Map()]));
  policies = {};
  sequences: Record<string, number> = {};

  constructor(
    readonly onDelete: Record<string, string>,
    readonly hasUniqueCode: boolean,
  ) {}

  /** `seesAll` is for a policy's conditions. */
  truth(where: object, entity: string, row: Row, caller: Caller, seesAll: boolean, outer?: Row): Truth {
    const of = (part: object) => this.truth(part, entity, row, caller, seesAll, outer);
    return all(
      Object.entries(where).map(([key, given]): Truth => {
        if (key === "$and") return all(given.map(of));
        if (key === "$or") return any(given.map(of));
        if (key === "$not") return not(of(given));
        if (key === "$exists") {
          const rows = this.visible(given.entity, seesAll ? { ...caller, user: false } : caller);
          return rows.some((each) => this.truth(given.where, given.entity, each, caller, seesAll, row));
        }
        const [[operator, operand]] = Object.entries<Row>(given);
        const value = row[key] ?? null;
        if (operator === "isNull") return (value === null) === operand;
        let other = operand?.$row ? (outer[operand.$row] ?? null) : operand;
        if (operand?.$claim) {
          other = operand.$claim.split(".").reduce((inside, name) => inside?.[name], caller.claims) ?? null;
          const type = jsTypes[typeOf(entity, key)] ?? "string";
          if (!(operator === "in" ? [other].flat() : [other]).every((each) => typeof each === type))
            other = null;
        }
        if (operator === "in") return any([other].flat().map((each) => compare("eq", value, each)));
        return compare(operator, value, other);
      }),
    );
  }

  allows(caller: Caller, entity: string, action: string, row: Row): boolean {
    const rule = this.policies[entity]?.[action];
    return !caller.user || (!!rule && this.truth(rule, entity, row, caller, true) === true);
  }

  visible(entity: string, caller: Caller, where: object = {}): Row[] {
    return [...this.tables[entity].values()].filter(
      (row) => this.allows(caller, entity, "read", row) && this.truth(where, entity, row, caller, false),
    );
  }

  /** All the matches, in order. */
  find(caller: Caller, { entity, where, orderBy = [] }): Row[] {
    const terms = [...orderBy.flatMap(Object.entries), ["id", "asc"]];
    return this.visible(entity, caller, where).sort((a, b) => {
      const [column, direction] = terms.find(([name]) => a[name] !== b[name]);
      if (a[column] === undefined || b[column] === undefined) return a[column] === undefined ? 1 : -1;
      return a[column] < b[column] === (direction === "asc") ? -1 : 1;
    });
  }

  /** Throws a `Fault`, and then leaves all as it was. Otherwise `commit` must follow. */
  mutate(caller: Caller, steps) {
    const [tables, sequences] = [this.tables, this.sequences];
    [this.tables, this.sequences] = structuredClone([tables, sequences]);
    const readable: Row[] = [];
    try {
      const values = {};
      let affected = 0;
      for (const step of steps) {
        readable.push(...structuredClone(this.visible(step.entity, caller)));
        affected += this.#step(caller, step, values);
      }
      for (const { child, column, parent } of references) {
        for (const row of this.tables[child].values()) {
          if (row[column] === undefined) continue;
          const target = this.tables[parent].get(row[column]);
          const isNew = tables[child].get(row.id)?.[column] !== row[column];
          if (!target || (isNew && !this.allows(caller, parent, "read", target)))
            throw new Fault("ReferenceViolation");
        }
      }
      return { affected, values };
    } catch (error) {
      [this.tables, this.sequences] = [tables, sequences];
      throw Object.assign(error, { readable });
    }
  }

  commit(seq: number) {
    for (const rows of Object.values(this.tables))
      for (const row of rows.values()) if (row._seq === unborn) row._seq = seq;
  }

  #step(caller: Caller, step, values: object): number {
    const { kind, entity } = step;
    const policy = this.policies[entity] ?? {};
    const action = kind === "check" ? "read" : kind.replace("Where", "");
    const isUpsert = ["merge", "replace"].includes(step.onConflict);
    if (caller.user && !policy[action] && !(isUpsert && policy.update)) throw new Fault("PolicyDenied");

    const rows = this.tables[entity];
    const seen = new Map(this.visible(entity, caller).map((row) => [row.id, row]));
    const changes = new Map<string, Row | undefined>();
    const must = (act: string, row: Row) => {
      if (!this.allows(caller, entity, act, row)) throw new Fault("PolicyDenied", row.id);
    };
    const write = (given: Row, old: Row | undefined, amounts: object = {}, drawn: string[] = []) => {
      const row = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null)) as Row;
      for (const [column, amount] of Object.entries(amounts)) row[column] = (row[column] ?? 0) + amount;
      if ("stray" in row) throw new Fault("UnknownColumn");
      row._seq = unborn;
      if (old) must("update", old);
      for (const column of caller.user ? Object.keys(columns[entity]) : []) {
        const isWritable = policy.writable?.includes(column) ?? !policy.sequences?.[column];
        const isSame = JSON.stringify((old ?? defaults[entity])?.[column]) === JSON.stringify(row[column]);
        const isCarried =
          old &&
          column in row &&
          policy.sequences?.[column]?.includes("{project}") &&
          old.project !== row.project;
        if (!isWritable && (!isSame || isCarried) && !drawn.includes(column))
          throw new Fault("PolicyDenied", row.id);
      }
      must(old ? "update" : "insert", row);
      changes.set(row.id, row);
      return row;
    };
    const giveBack = (row: Row, named: object | undefined) => {
      if (!named) return;
      values[row.id] ??= {};
      for (const column of Object.keys(named)) if (column in row) values[row.id][column] = row[column];
    };

    const needed = kind === "update" ? step.rows.map(({ id }) => id) : (step.exists ?? []);
    for (const id of needed) if (!seen.has(id)) throw new Fault("RowNotFound", id);
    for (const id of step.absent ?? []) if (seen.has(id)) throw new Fault("DuplicateId", id);
    for (const [id, seq] of Object.entries(step.expect ?? {}))
      if (seen.get(id)?._seq !== seq) throw new Fault("StaleRow", id, !seen.has(id));
    const matches = step.where ? this.find(caller, { entity, where: step.where }) : [];

    if (kind === "insert") {
      for (const given of step.rows) {
        const { id } = given;
        const [old, amounts, next] = [seen.get(id), step.increment?.[id], step.next?.[id]];
        if (old && step.onConflict === "reject") throw new Fault("DuplicateId", id);
        let row = old;
        if (!old || step.onConflict !== "skip") {
          const kept = step.onConflict === "merge" ? old : undefined;
          row = { ...(kept ?? defaults[entity]), ...given };
          const draws = next && kept?.number === undefined;
          if (draws) {
            const granted = policy.sequences?.number?.replace("{project}", row.project ?? "?");
            if (caller.user && granted !== next.number) throw new Fault("PolicyDenied", id);
            this.sequences[next.number] = (this.sequences[next.number] ?? 0) + 1;
          }
          if (next) row.number = draws ? this.sequences[next.number] : kept.number;
          row = write(row, old, amounts, draws ? ["number"] : []);
          if (!old && rows.has(id)) throw new Fault("DuplicateId", id);
        }
        giveBack(row, (amounts || next) && { ...amounts, ...next });
      }
    } else if (action === "update") {
      for (const edit of step.rows ?? matches.map(({ id }) => ({ ...step.set, id }))) {
        const amounts = step.rows ? step.increment?.[edit.id] : step.increment;
        giveBack(write({ ...seen.get(edit.id), ...edit }, seen.get(edit.id), amounts), amounts);
      }
    } else if (action === "delete") {
      for (const row of step.ids?.flatMap((id) => seen.get(id) ?? []) ?? matches) {
        must("delete", row);
        changes.set(row.id, undefined);
      }
    } else if (step.count) {
      const { eq, lte = Number.POSITIVE_INFINITY, gte = 0 } = step.count;
      const { length } = matches;
      const isStale = matches.some(({ _seq }) => _seq > step.unchangedSince);
      if (isStale || length !== (eq ?? length) || length > lte || length < gte)
        throw new Fault("CheckFailed");
    }

    for (const [id, row] of changes) row ? rows.set(id, row) : rows.delete(id);
    for (const [id, row] of changes) if (!row) this.#cascade(entity, id);
    const codes = [...this.tables.issues.values()].flatMap(({ code }) => code ?? []);
    if (this.hasUniqueCode && new Set(codes).size < codes.length) throw new Fault("UniqueViolation");
    return changes.size;
  }

  #cascade(entity: string, id: string) {
    for (const { child, column } of references.filter(({ parent }) => parent === entity)) {
      for (const row of [...this.tables[child].values()].filter((each) => each[column] === id)) {
        if (this.onDelete[child] === "setNull") {
          delete row[column];
          row._seq = unborn;
        } else if (this.onDelete[child] === "cascade") {
          this.tables[child].delete(row.id);
          this.#cascade(child, row.id);
        }
      }
    }
  }
}

function compare(operator: string, value, other): Truth {
  if (value === null || other === null) return null;
  if (operator === "contains") return value.includes(other);
  if (operator === "startsWith") return value.startsWith(other);
  return { eq: value === other, ne: value !== other, lt: value < other, gte: value >= other }[operator];
}
