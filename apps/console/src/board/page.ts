import { byId } from "../dom.ts";
import { FeedList } from "./feed.ts";

/** The parts of index.html that show a board. */
export const page = {
  token: byId("token", HTMLInputElement),
  board: byId("board", HTMLInputElement),
  boards: byId("boards", HTMLDataListElement),
  boardNote: byId("board-note", HTMLElement),
  entities: byId("entities", HTMLElement),
  sql: byId("sql", HTMLTextAreaElement),
  live: byId("live", HTMLInputElement),
  run: byId("run", HTMLButtonElement),
  queryNote: byId("query-note", HTMLElement),
  results: byId("results", HTMLTableElement),
  feedState: byId("feed-state", HTMLElement),
  feed: new FeedList(byId("feed", HTMLElement), byId("feed-note", HTMLElement)),
};
