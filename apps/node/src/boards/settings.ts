import { setting, timerRange } from "#operator/settings";
import { boardLimits } from "#protocol/board/limits";

export const boardSettings = {
  mutationBytesMax: setting.whole(
    boardLimits.mutationBytesMax,
    "The size of a request's body, and of one row.",
  ),
  mutationRowsMax: setting.whole(
    boardLimits.mutationRowsMax,
    "Rows that one mutation or `rows.get` may name.",
  ),
  changeBytesMax: setting.whole(
    4 * boardLimits.mutationBytesMax,
    "The size of the stored rows that one request may touch, since its change record repeats them.",
  ),
  boardBytesMax: setting.optionalWhole(
    "A board's size before compression, keys included, from which it takes only writes that do not make its rows larger. 64 GiB with a bucket or a folder for objects, and otherwise 1 GiB.",
  ),
  manyMax: setting.whole(boardLimits.manyMax, "Mutations in one `mutate.many`."),
  nestingMax: setting.whole(boardLimits.nestingMax, "Levels of objects and arrays in a row.", { max: 512 }),
  columnsMax: setting.whole(boardLimits.columnsMax, "Columns of one entity, besides `id` and `_seq`."),
  entitiesMax: setting.whole(boardLimits.entitiesMax, "Entities of one board."),
  keysMax: setting.whole(1_000_000, "Idempotency keys that a board remembers."),
  keyMsMax: setting.whole(24 * 60 * 60 * 1000, "How long a board remembers an idempotency key."),
  sentAtAheadMsMax: setting.whole(30_000, "How far in the future `x-lakefront-sent-at` may lie."),
  boardRequestsMax: setting.whole(
    8192,
    "Board requests in progress. One board gets at most half of what is free.",
  ),
  streamsMax: setting.whole(24_576, "Open streams, shared in the same way."),
  exportMsMax: setting.whole(
    6 * 3_600_000,
    "The longest that an export may take. While it runs, the objects that its board replaces are not deleted.",
  ),
  watchPollMs: setting.whole(
    500,
    "How often a board that is being watched, followed by a live query or exported is checked for other nodes' writes.",
    timerRange,
  ),
  watchHeartbeatMs: setting.whole(15_000, "The time between a watch stream's heartbeats.", timerRange),
  readerStallMsMax: setting.whole(
    30_000,
    "How long a stream's reader may take nothing before it is dropped.",
    timerRange,
  ),
};
