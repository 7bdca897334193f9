import { type ReactNode, useState } from "react";
import { go, type Route, useRoute } from "../route.ts";

export interface Filter {
  /** Its name in the URL. */
  name: string;
  label: string;
  hint?: string;
  /** Each value with its label. Without these, it is free text. */
  choices?: Record<string, string>;
  isWide?: boolean;
}

export function choicesOf(values: readonly string[]): Record<string, string> {
  return Object.fromEntries([["", "Any"], ...values.map((value) => [value, value])]);
}

/** A form whose fields are parts of the URL. */
export function Filters({
  filters,
  children,
}: {
  filters: readonly Filter[];
  children?: ReactNode;
}): ReactNode {
  const route = useRoute();
  // What was typed holds only for the URL under which it was typed.
  const [typed, setTyped] = useState<{ under: Route; values: Route }>();
  const values = typed?.under === route ? typed.values : route;
  const apply = (given: Route): void => go({ ...given, after: undefined });
  return (
    <form
      className="filters"
      onSubmit={(event) => {
        event.preventDefault();
        apply(values);
      }}
    >
      {filters.map(({ name, label, hint, choices, isWide }) => (
        <div key={name} className={isWide ? "field wide" : "field"}>
          <label htmlFor={`filter-${name}`}>{label}</label>
          {choices ? (
            <select
              id={`filter-${name}`}
              value={values[name] ?? ""}
              onChange={({ target }) => apply({ ...values, [name]: target.value })}
            >
              {Object.entries(choices).map(([value, text]) => (
                <option key={value} value={value}>
                  {text}
                </option>
              ))}
            </select>
          ) : (
            <input
              id={`filter-${name}`}
              value={values[name] ?? ""}
              placeholder={hint}
              spellCheck={false}
              autoComplete="off"
              autoCapitalize="off"
              onChange={({ target }) =>
                setTyped({ under: route, values: { ...values, [name]: target.value } })
              }
            />
          )}
        </div>
      ))}
      <button type="submit">Apply</button>
      {children}
    </form>
  );
}
