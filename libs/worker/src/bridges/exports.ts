export { type RowChange, rowsOf } from "./changes.ts";
