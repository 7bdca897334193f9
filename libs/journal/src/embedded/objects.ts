import type { ByteRange } from "#objects/object-store";
import type { LogId } from "../journal.ts";
import { type Context, keyOf, takeRoom } from "./log-state.ts";
import { removeUnder, rowsUnder, type View } from "./table.ts";

/** An object is a row with its length, and rows of this size, so that reading a range copies little else. */
const pieceBytes = 60 * 1024;

export function putObject(context: Context, name: string, bytes: Buffer, mayUseReserve?: boolean): void {
  const { transaction, log } = context;
  takeRoom(context, mayUseReserve);
  transaction.put(keyOf("object", log, name), bytes.length);
  for (let at = 0; at < bytes.length; at += pieceBytes)
    transaction.put(keyOf("piece", log, name, at / pieceBytes), bytes.subarray(at, at + pieceBytes));
}

export function deleteObjects({ transaction, log }: Context, names: readonly string[]): void {
  for (const name of names) {
    transaction.remove(keyOf("object", log, name));
    removeUnder(transaction, keyOf("piece", log, name));
  }
}

export function getObject(view: View, log: LogId, name: string, range?: ByteRange): Buffer | undefined {
  const size = view.get<number>(keyOf("object", log, name));
  if (size === undefined) return undefined;
  const { offset, length } = range ?? { offset: 0, length: size };
  const end = Math.min(offset + length, size);
  const bytes = Buffer.allocUnsafeSlow(Math.max(end - offset, 0));
  for (let at = offset; at < end; ) {
    const piece = view.get<Buffer>(keyOf("piece", log, name, Math.floor(at / pieceBytes)));
    if (!piece || piece.length <= at % pieceBytes) return undefined;
    at += piece.copy(bytes, at - offset, at % pieceBytes);
  }
  return bytes;
}

export function listObjects(view: View, log: LogId): string[] {
  return Array.from(rowsUnder(view, keyOf("object", log)), ({ key }) => key[3] as string);
}
