export const verbs = ["read", "write", "admin", "user"] as const;
export type Verb = (typeof verbs)[number];

/** The verb that each procedure needs. A procedure that needs `read` changes nothing, so it is safe to hedge. */
export const procedureVerbs = {
  "query.execute": "read",
  "changes.read": "read",
  "node.stats": "read",
  "rows.get": "read",
  "rows.find": "read",
  "rows.history": "read",
  "schema.read": "read",
  "columns.read": "read",
  "mutate.insert": "write",
  "mutate.update": "write",
  "mutate.delete": "write",
  "mutate.batch": "write",
  "mutate.many": "write",
  "mutate.resolve": "write",
  "cursors.collect": "write",
  "schema.change": "admin",
  "board.drop": "admin",
  "board.reopen": "admin",
  "board.restore": "admin",
  "history.erase": "admin",
  "history.retain": "admin",
} as const satisfies Record<string, Verb>;

export type Procedure = keyof typeof procedureVerbs;

/** What the verb `user` allows, each within the board's policies. */
export const userProcedures: readonly Procedure[] = [
  "rows.get",
  "rows.find",
  "columns.read",
  "mutate.insert",
  "mutate.update",
  "mutate.delete",
  "mutate.batch",
  "mutate.many",
  "mutate.resolve",
];

/** A token needs one of these. */
export function verbsFor(procedure: Procedure): Verb[] {
  return [procedureVerbs[procedure], ...(userProcedures.includes(procedure) ? (["user"] as const) : [])];
}

export function isProcedure(name: string): name is Procedure {
  return Object.hasOwn(procedureVerbs, name);
}

/** The board that a token's `boards` claim pins, if it names exactly one. */
export function pinnedBoard(boards: unknown): string | undefined {
  const only: unknown = Array.isArray(boards) && boards.length === 1 ? boards[0] : boards;
  return typeof only === "string" && only !== "*" ? only : undefined;
}
