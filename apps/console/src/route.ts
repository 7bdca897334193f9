import { Store, useStore } from "./store.ts";

/** The URL's fragment, which is all that decides what the page shows. */
export type Route = Readonly<Record<string, string | undefined>>;

const read = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const current = new Store<Route>(read());
addEventListener("hashchange", () => current.set(read()));

export const currentRoute = current.get;

export function useRoute(): Route {
  return useStore(current);
}

export function hrefOf(route: Route): string {
  const given = Object.entries(route).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `#${new URLSearchParams(given)}`;
}

/** With `replace`, Back passes over the view that is left. */
export function go(route: Route, how: "push" | "replace" = "push"): void {
  if (how === "replace") history.replaceState(null, "", hrefOf(route));
  else if (hrefOf(route) !== location.hash) history.pushState(null, "", hrefOf(route));
  current.set(read());
}
