import type { Page } from "#protocol/transit/values";

/** Every item of a paged query. `read` is given the cursor to pass as `after`. */
export async function* everyItem<Item>(
  read: (after: string | null) => Promise<Page<Item>>,
): AsyncGenerator<Item> {
  let after: string | null = null;
  do {
    const page: Page<Item> = await read(after);
    yield* page.items;
    after = page.next;
  } while (after !== null);
}
