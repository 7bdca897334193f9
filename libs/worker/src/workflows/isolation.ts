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

/** None of these may throw. */
interface Isolated {
  begin(): void;
  /** None of the promises that `begin` has set going can make progress. */
  end?(): void;
  /** Left to Node, such a rejection would end each worker that replays the run, though the code may await it later. */
  rejected(reason: unknown): void;
}

function ignore(): void {}

export function inIsolation({ begin, end, rejected }: Isolated): Promise<void> {
  nextTurn ??= newTurn();
  const turn = nextTurn;
  turn.left++;
  const keepForLater = (reason: unknown, promise: Promise<unknown>): void => {
    promise.catch(ignore);
    rejected(reason);
  };
  setImmediate(() => {
    if (nextTurn === turn) nextTurn = undefined;
    process.on("unhandledRejection", keepForLater).on("rejectionHandled", ignore);
    begin();
  });
  setImmediate(() => {
    process.off("unhandledRejection", keepForLater).off("rejectionHandled", ignore);
    end?.();
    if (--turn.left === 0) turn.end();
  });
  return turn.ended;
}
