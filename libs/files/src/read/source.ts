import { OperatorError } from "#operator/messages";
import type { ColumnType } from "#protocol/board/rows";
import type { Json } from "#protocol/json";

export interface SourceRecord {
  /** Only `Source.locate` can say where this is. */
  place: number;
  fields: [column: string, value: Json][];
}

/** The records of a file. They can be read again, and are then the same. */
export interface Source {
  /** Set for CSV and TSV, whose cells are all text until their columns have been judged. */
  delimiter?: string;
  /** Set for a workbook, whose cells have types, but where people also type numbers and dates as text. */
  isSheet?: boolean;
  /** Types that the file states and its values do not show. */
  types?: Map<string, ColumnType>;
  /** Complete once the records have been read. */
  notes: Notes;
  records(): AsyncIterable<SourceRecord[]>;
  /** For example `line 12`. */
  locate(place: number): Promise<string>;
}

/** With a `place`, the message follows words such as `line 12:`. */
export interface Note {
  message: string;
  place?: number | undefined;
}

/** What a user should know of how a file was read. Only the first note on each topic is kept. */
export class Notes {
  readonly #byTopic = new Map<string, Note>();

  add(topic: string, message: string, place?: number): void {
    if (!this.#byTopic.has(topic)) this.#byTopic.set(topic, { message, place });
  }

  remove(topic: string): void {
    this.#byTopic.delete(topic);
  }

  all(): Note[] {
    return [...this.#byTopic.values()];
  }
}

/** Something that stops an import before it writes. */
export class FileProblem extends OperatorError implements Note {
  constructor(
    message: string,
    readonly place?: number,
  ) {
    super(message);
  }
}
