import type { MutationProcedure } from "#protocol/board/mutations";
import type { Input, Value } from "#protocol/board/procedures";
import type { BoardApi } from "./api.ts";
import type { Reader } from "./reader.ts";
import type { Schema } from "./schema/define.ts";
import { type Prepared, type WriteInput, type WriteOutcome, Writer } from "./writer.ts";

type VersionedRead = "rows.get" | "rows.find" | "query.execute";

/** The way to one board. Each request about rows says which schema the program needs, if it has one. */
export class BoardLink {
  constructor(
    readonly api: BoardApi,
    readonly writer: Writer,
    readonly board: string,
    readonly schema?: Schema,
    /** Without one, each read by id has a request of its own. */
    private readonly reader?: Reader,
  ) {}

  get schemaVersion(): number | undefined {
    return this.schema?.version;
  }

  /** For a caller that does its own retrying. */
  withoutRetries(): BoardLink {
    const api = this.api.retriedFor(0);
    return new BoardLink(api, new Writer(api, false), this.board, this.schema);
  }

  read<P extends VersionedRead>(procedure: P, input: Input<P>, signal?: AbortSignal): Promise<Value<P>> {
    return this.api.read(this.board, procedure, this.#versioned(input), signal);
  }

  get(input: Input<"rows.get">, signal?: AbortSignal): Promise<Value<"rows.get">> {
    return (
      this.reader?.get(this.board, this.#versioned(input), signal) ?? this.read("rows.get", input, signal)
    );
  }

  /** The board's watermark. The feed takes no schema version, so this is also how its readers check theirs. */
  async head(signal?: AbortSignal): Promise<number> {
    return (await this.read("rows.get", { ids: [] }, signal)).watermark;
  }

  write<P extends MutationProcedure>(procedure: P, input: object): Promise<WriteOutcome<P>> {
    return this.writer.write(this.board, procedure, this.#inputOf(procedure, input));
  }

  prepare<P extends MutationProcedure>(procedure: P, input: object): Promise<Prepared<P>> {
    return this.writer.prepare(this.board, procedure, this.#inputOf(procedure, input));
  }

  compose<P extends MutationProcedure>(procedure: P, input: object): Prepared<P> {
    return this.writer.compose(this.board, procedure, this.#inputOf(procedure, input));
  }

  #inputOf<P extends MutationProcedure>(procedure: P, input: object): WriteInput<P> {
    return (procedure.startsWith("mutate.") ? this.#versioned(input) : input) as WriteInput<P>;
  }

  #versioned<Given extends object>(input: Given): Given {
    const { schemaVersion } = this;
    return schemaVersion === undefined ? input : { schemaVersion, ...input };
  }
}
