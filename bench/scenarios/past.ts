import { type Board, connect } from "#client/node";
import { type Figure, figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling, itemOf } from "../store.ts";
import { startQuietBoards, untilCalm, worstMsMax } from "./containment.ts";
import { slowBucket } from "./storage.ts";

const restoreMsMax = 5000;

/** Forks, restores, reads and erases the past of a million rows, beside six quiet boards. One round makes it small. */
export async function past({ rounds }: Effort): Promise<Figure[]> {
  const rowCount = rounds > 1 ? 1_000_000 : 20_000;
  const bucket = await slowBucket();
  const product = await Product.start({ objects: bucket.objects });
  const { cluster } = product;
  const client = connect({ url: cluster.url, token: cluster.router.token, retry: { retryForMs: 120_000 } });
  const filling = new Filling(product, "past");
  const [board, fork] = [client.board(filling.boardOf(0)), client.board("fork")];
  await product.load(filling, rowCount);
  const { id } = itemOf(0);
  const { watermark: at } = await board.get([]);
  await board.delete([id]);
  const quiet = await startQuietBoards(cluster);

  const figures: Figure[] = [];
  const measure = async (work: string, act: () => Promise<unknown>, atMost?: number): Promise<void> => {
    await untilCalm(quiet);
    const begunAt = performance.now();
    await act();
    const value = performance.now() - begunAt;
    const { worstMs, errors } = await quiet.seen();
    expectEqual("the quiet boards' errors", errors.join(), "");
    figures.push(
      figure({ work, unit: "ms", value, ...(atMost && { target: { atMost } }) }),
      figure({
        work: `${work}: others' worst wait`,
        unit: "ms",
        value: worstMs,
        target: { atMost: worstMsMax },
      }),
    );
  };
  const accepted = async (writing: ReturnType<Board["restore"] | Board["eraseHistory"]>): Promise<void> =>
    expectEqual("the outcome", (await writing).outcome, "accepted");

  await measure("Fork", () => accepted(fork.restore({ from: board.boardId, at })), restoreMsMax);
  await measure("Restore in place", () => accepted(board.restore({ at })), restoreMsMax);
  for (const each of [fork, board]) {
    expectEqual("the rows", await product.count(each.boardId), rowCount);
    expectEqual("the deleted row", (await each.get([id])).rows.length, 1);
  }
  await measure("First `rows.get` halfway back", async () =>
    expectEqual("the row", (await board.get([id], { at: Math.ceil(at / 2) })).rows.length, 1),
  );
  const { watermark } = await board.get([]);
  await measure("Erasure through the head", () => accepted(board.eraseHistory(watermark)));

  await quiet.program.kill();
  await product.stop();
  await bucket.stop();
  return figures;
}
