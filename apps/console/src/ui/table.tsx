import type { ReactNode } from "react";
import { go, useRoute } from "../route.ts";
import { Empty } from "./parts.tsx";

interface TableProps<Item> {
  items: readonly Item[];
  /** A row that keeps its key keeps the keyboard's focus. */
  keyOf(item: Item): string | number;
  columns: Record<string, (item: Item) => ReactNode>;
  empty: string;
}

export function Table<Item>({ items, keyOf, columns, empty }: TableProps<Item>): ReactNode {
  if (items.length === 0) return <Empty>{empty}</Empty>;
  const cells = Object.entries(columns);
  return (
    <div className="scroll">
      <table>
        <thead>
          <tr>
            {cells.map(([name]) => (
              <th key={name} scope="col">
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item) => (
            <tr key={keyOf(item)}>
              {cells.map(([name, cell]) => (
                <td key={name}>{cell(item)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** For lists whose cursor only leads forwards. The browser's Back leads to the page before. */
export function Pager({
  next,
  children,
}: {
  next: string | null | undefined;
  children?: ReactNode;
}): ReactNode {
  const route = useRoute();
  return (
    <footer className="pager">
      <span>{children}</span>
      <button type="button" disabled={!route.after} onClick={() => go({ ...route, after: undefined })}>
        First page
      </button>
      <button type="button" disabled={!next} onClick={() => go({ ...route, after: next ?? undefined })}>
        Next page
      </button>
    </footer>
  );
}
