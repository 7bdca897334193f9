import { z } from "zod";
import { nameBefore, subjects, versionIn } from "#authority/board/events";
import type { BoardRecord } from "#authority/board/record";
import { parseRow, pastFloorOf, rowsOf } from "#authority/board/tables";
import type { Snapshot } from "#authority/machine";
import { NotKept, type PastReader } from "#authority/replica/past";
import { failure } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import { name, position } from "#protocol/board/rows";
import { JsonText } from "#protocol/json-text";
import { stringify } from "#protocol/stringify";
import { renamed } from "#state/fields";
import { withLoads } from "#storage/hold";
import type { Answer } from "../answer.ts";
import { JsonList } from "./json-list.ts";
import { noArchive, weighingFor } from "./past.ts";
import { answer, type BoardRequest } from "./request.ts";

const MiB = 1024 * 1024;
/** A page ends early once it has read or holds this much, or has replayed across so many restores and renames. */
const pageMax = { readBytes: 16 * MiB, replyBytes: 4 * MiB, breaks: 4 };

/** Where a walk has come to: the entity's name and the row's `_seq`, or 0, just before the position `below`. */
const placeSchema = z.strictObject({ below: position, entity: name, live: position });
type Place = z.output<typeof placeSchema>;

function parseCursor(cursor: string): Place | undefined {
  try {
    return placeSchema.parse(JSON.parse(Buffer.from(cursor, "base64url").toString()));
  } catch {
    return undefined;
  }
}

export function readRowHistory(
  request: BoardRequest,
  head: Snapshot,
  input: ParsedInput<"rows.history">,
): Answer | Promise<Answer> {
  const { reads } = request.replica;
  if (reads.historyMs(head) === 0) return answer(noArchive);
  const place = input.cursor === undefined ? undefined : parseCursor(input.cursor);
  if (input.cursor !== undefined && !(place && place.live < place.below && place.below <= head.position + 1))
    return answer(failure("InvalidQuery", "the cursor is not one that rows.history gave for this board"));
  const weigh = weighingFor(request);
  return reads.outlivingArchive(() =>
    reads.past(head, weigh, (reader) => new Walk(request, reader, head, input.id).page(input, place)),
  );
}

/** One page of a row's versions, from the newest back. */
class Walk {
  readonly #list: JsonList;
  #count = 0;
  #breaks = 0;
  #events: { entity: string; lastBelow(subject: string, below: number): Promise<number> } | undefined;

  constructor(
    private readonly request: BoardRequest,
    private readonly reader: PastReader<BoardRecord>,
    private readonly head: Snapshot,
    private readonly id: string,
  ) {
    this.#list = new JsonList("versions", request.charge);
  }

  async page({ entity, limit }: ParsedInput<"rows.history">, from: Place | undefined): Promise<Answer> {
    const { head, reader } = this;
    let place: Place | undefined = from ?? {
      below: head.position + 1,
      entity,
      live: await this.#seqOf(await this.#rowIn(head, entity)),
    };
    try {
      while (place) {
        const next = await this.#nextChange(place);
        const isFull =
          this.#count === limit ||
          this.#breaks === pageMax.breaks ||
          this.#list.bytes >= pageMax.replyBytes ||
          reader.bytesRead >= pageMax.readBytes;
        if (next.seq <= pastFloorOf(head.state)) place = undefined;
        else if (isFull) break;
        else
          place = await (next.isBreak ? this.#passBreak(place, next.seq) : this.#passWrite(place, next.seq));
      }
    } catch (error) {
      if (!(error instanceof NotKept)) throw error;
      place = undefined;
    }
    const cursor = place && Buffer.from(JSON.stringify(place)).toString("base64url");
    return this.#list.answer({ cursor, watermark: head.position });
  }

  /** A break is a change of the whole entity or board, which may or may not have changed the row. */
  async #nextChange({ below, entity, live }: Place): Promise<{ seq: number; isBreak: boolean }> {
    const own = [subjects.board, subjects.entity(entity), subjects.row(entity, this.id)];
    if (this.#events?.entity !== entity) this.#events = { entity, lastBelow: await this.reader.events(own) };
    const { lastBelow } = this.#events;
    const [restored = 0, reshaped = 0, deleted = 0] = await Promise.all(
      own.map((each) => lastBelow(each, below)),
    );
    const [broken, written] = [Math.max(restored, reshaped), live || deleted];
    return { seq: Math.max(broken, written), isBreak: broken > written };
  }

  async #passWrite({ entity }: Place, seq: number): Promise<Place | undefined> {
    const record = await this.reader.recordAt(seq);
    const version = record && (await this.request.inTurns(versionIn(record, entity, this.id)));
    if (!version) return undefined;
    await this.#add(seq, record, version.text);
    return { below: seq, entity, live: version.previous };
  }

  async #passBreak({ entity }: Place, seq: number): Promise<Place> {
    const { reader } = this;
    this.#breaks++;
    const record = (await reader.recordAt(seq)) as BoardRecord;
    const earlier = nameBefore(record, entity);
    const after = await this.#rowIn(await reader.stateAt({ position: seq }), entity);
    const before = await this.#rowIn(await reader.stateAt({ position: seq - 1 }), earlier);
    if (after !== before) await this.#add(seq, record, after);
    return { below: seq, entity: earlier, live: await this.#seqOf(before) };
  }

  #rowIn({ state }: Snapshot, entity: string): Promise<string | undefined> {
    return withLoads(this.reader.loader, () => {
      const rows = rowsOf(state, entity);
      const text = state.get(rows, this.id);
      return text && renamed(text, rows.toShown);
    });
  }

  async #seqOf(text: string | undefined): Promise<number> {
    return text === undefined ? 0 : (await this.request.inTurns(parseRow(text)))._seq;
  }

  async #add(seq: number, { at, actor, meta }: BoardRecord, text: string | undefined): Promise<void> {
    const row = text === undefined ? null : new JsonText(text);
    this.#list.add(
      await this.request.inTurns(stringify({ seq, at: new Date(at).toISOString(), actor, meta, row })),
    );
    this.#count++;
  }
}
