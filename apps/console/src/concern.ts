import type { Route } from "./route.ts";

/** Something that needs an operator, as the first page lists it. */
export interface Concern {
  label: string;
  tone: "warn" | "bad";
  subject: string;
  detail: string;
  to?: Route;
}
