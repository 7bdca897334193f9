import type { JsonObject } from "../json.ts";
import { type BoardError, type BoardErrorTag, failure } from "./errors.ts";

/** Ends the decision of a mutation, or a search, from however deep the fault was found. */
export class Rejection {
  readonly error: BoardError;

  constructor(tag: BoardErrorTag, message: string, details: JsonObject) {
    this.error = failure(tag, message, details).error;
  }
}

export function quote(text: string): string {
  return JSON.stringify(text);
}

export function describeRow(entity: string, id: string): string {
  return `row ${quote(id)} of ${quote(entity)}`;
}

export function describeColumn(entity: string, column: string): string {
  return `column ${quote(column)} of ${quote(entity)}`;
}
