import type { Value } from "#protocol/board/procedures";
import { element } from "../dom.ts";
import { counted } from "../wording.ts";

export type Entities = Value<"schema.read">["entities"];

/** The `{{token}}` of each entity. It is the entity's name, unless that holds braces, which no token may. */
export function tokensOf(entities: Entities): Map<string, string> {
  const names = entities.map(({ name }) => name);
  const taken = new Set(names);
  return new Map(
    names.map((name, index) => {
      if (!/[{}]/.test(name)) return [name, name];
      let token = `entity_${index + 1}`;
      while (taken.has(token)) token += "_";
      return [name, token];
    }),
  );
}

/** A board may have a thousand entities of a thousand columns, so only the first few list theirs. */
const listedColumnsMax = 2000;

export function entityItems(entities: Entities, choose: (name: string) => void): HTMLElement[] {
  let listed = 0;
  return entities.map(({ name, columns, rowCount }) => {
    const button = element(
      "button",
      "",
      element("span", "", name),
      element("small", "", counted(rowCount, "row")),
    );
    button.title = name;
    button.addEventListener("click", () => choose(name));
    listed += columns.length;
    const items =
      listed > listedColumnsMax
        ? [element("li", "column", element("small", "", counted(columns.length, "column")))]
        : columns.map((column) =>
            element("li", "column", element("span", "", column.name), element("small", "", column.type)),
          );
    return element("li", "", button, element("ul", "", ...items));
  });
}
