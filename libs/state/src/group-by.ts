/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy<Item, Group>(
  items: readonly Item[],
  groupOf: (item: Item) => Group,
): Map<Group, Item[]> {
  const groups = new Map<Group, Item[]>();
  for (const item of items) if (!groups.get(groupOf(item))?.push(item)) groups.set(groupOf(item), [item]);
  return groups;
}
