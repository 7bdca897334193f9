import type { TransitErrorCode } from "#protocol/transit/errors";
import type { BodyOf, QueryKind, QueryTag } from "#protocol/transit/queries";
import type { BlockDescriptor } from "#protocol/transit/resources";
import type { Variant } from "#protocol/transit/values";
import type { Snapshot } from "../../machine.ts";
import type { Caller } from "../access/credentials.ts";
import type { Interval } from "../context.ts";

/** One authenticated query being answered. Each query checks its own permissions. */
export interface Reading extends Snapshot, Caller {
  now: number;
  interval: Interval | undefined;
}

export type Selector<Tag extends QueryTag> = Variant<QueryKind, Tag>;

/** The fields beside `body` are those of `Answer`. */
export type Found<Tag extends QueryTag> =
  | { body: BodyOf<Tag>; scopes?: string[]; idle?: boolean; blocks?: BlockDescriptor[] }
  | { rejected: TransitErrorCode };

export function isStale({ position }: Reading, cut: number | null): boolean {
  return cut !== null && cut !== position;
}
