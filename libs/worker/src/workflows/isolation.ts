// Node runs promise callbacks, and reports rejections, between one immediate and the next. So whatever happens between
// two that were set together follows from the first, and from nothing else in the program.

/** All the runs of one turn of the event loop go on together, so that their commands share a batch. */
interface Turn {
  left: number;
  ended: Promise<void>;
  end(): void;
}

let nextTurn: Turn | undefined;

function newTurn(): Turn {
  let end = (): void => {};
  const ended = new Promise<void>((resolve) => {
    end = resolve;
  });
  return { left: 0, ended, end };
}

/** The code may await it after a later step. Left to Node, it would end each worker that replays the run. */
function keepForLater(_reason: unknown, promise: Promise<unknown>): void {
  promise.catch(() => {});
}

function ignore(): void {}

/** Calls `begin`, and `end` once none of the promises that it has set going can make progress. Neither may throw. */
export function inIsolation(begin: () => void, end: () => void): Promise<void> {
  nextTurn ??= newTurn();
  const turn = nextTurn;
  turn.left++;
  setImmediate(() => {
    if (nextTurn === turn) nextTurn = undefined;
    process.on("unhandledRejection", keepForLater).on("rejectionHandled", ignore);
    begin();
  });
  setImmediate(() => {
    process.off("unhandledRejection", keepForLater).off("rejectionHandled", ignore);
    end();
    if (--turn.left === 0) turn.end();
  });
  return turn.ended;
}
