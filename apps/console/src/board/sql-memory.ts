import { z } from "zod";
import { keepInTab, keptInTab, Store } from "../store.ts";

const queriesMax = 30;
const charsMax = 20_000;

const shape = z.object({ draft: z.string(), history: z.array(z.string()) });

/** The text in the editor and the latest queries. They are the tab's, so they go along to another board. */
export const sqlMemory = new Store(keptInTab("sql", shape) ?? { draft: "", history: [] });
sqlMemory.subscribe(() => keepInTab("sql", sqlMemory.get()));

export function keepDraft(draft: string): void {
  sqlMemory.set({ ...sqlMemory.get(), draft });
}

export function remember(sql: string): void {
  if (sql.trim() === "" || sql.length > charsMax) return;
  const { draft, history } = sqlMemory.get();
  sqlMemory.set({ draft, history: [sql, ...history.filter((each) => each !== sql)].slice(0, queriesMax) });
}

export function forgetSql(): void {
  sqlMemory.set({ draft: "", history: [] });
  keepInTab("sql", undefined);
}
