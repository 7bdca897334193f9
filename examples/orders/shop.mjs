import { defineEffect, defineKind, rowsOf } from "lakefront/worker";

/** Gives each row that is inserted into `orders`, on any shop's board, a process of the kind `order`. */
export const subscription = {
  name: "orders",
  prefix: "shop_",
  kind: "order",
  rows: { entity: "orders", kinds: ["insert"] },
};

/** One process for each item of a shop, with the key BOARD/ITEM. It takes one input at a time, so it never oversells. */
export const stock = defineKind({
  name: "stock",
  initial: () => ({ left: 0 }),
  onMessage(turn, { add = 0, reserve = 0 }) {
    const reserved = reserve <= turn.state.left;
    turn.state.left += add - (reserved ? reserve : 0);
    if (reserve > 0) turn.send("order", turn.origin.process.key, { reserved });
    if (!reserved) return;
    const [board, item] = turn.key.split("/");
    turn
      .board(board)
      .entity("stock")
      .insert([{ id: item, left: turn.state.left }], { onConflict: "replace" });
  },
});

export function defineOrder({ paymentsUrl, payWithinMs }) {
  const callPayments =
    (path) =>
    async (body, { idempotencyKey, signal }) => {
      const headers = { "idempotency-key": idempotencyKey };
      const response = await fetch(paymentsUrl + path, {
        method: "POST",
        headers,
        body: JSON.stringify(body),
        signal,
      });
      if (!response.ok) throw new Error(`the payment server answered ${response.status}`);
      return (await response.json()).result;
    };
  const charge = defineEffect({ name: "charge", idempotent: true, run: callPayments("/charge") });
  const cancel = defineEffect({ name: "cancel", idempotent: true, run: callPayments("/cancel") });
  const statusAfter = { charged: "paid", declined: "declined", cancelled: "timed_out" };
  const setDeadline = (turn) => turn.setTimer("deadline", { afterMs: payWithinMs }, { late: true });

  return defineKind({
    name: "order",
    effects: [charge, cancel],

    onBoardChange(turn, change, { board }) {
      const [{ row, before }] = rowsOf(change);
      // An insert that replaces a row is not a new order.
      if (before) return turn.state ? undefined : turn.retire();
      const { id, item, quantity, cents, card } = row;
      turn.state = { board, id };
      if (!isWord(item) || !isWord(card) || !isCount(quantity) || !isCount(cents))
        return finish(turn, "invalid");
      turn.state = { board, id, item, quantity, cents, card };
      turn.send(stock, `${board}/${item}`, { reserve: quantity });
    },

    onMessage(turn, { reserved, late }) {
      const payment = { payment: turn.pid, order: turn.key };
      // A late charge may still succeed. Only the payment server can turn that "maybe" into yes or no.
      if (late) {
        turn.effect(cancel, payment);
        setDeadline(turn);
      } else if (reserved) {
        turn.effect(charge, { ...payment, cents: turn.state.cents, card: turn.state.card });
        setDeadline(turn);
      } else finish(turn, "out_of_stock");
    },

    onEffect(turn, { status, value }) {
      // Without an answer, the deadline asks again.
      if (status !== "ok") return;
      const { board, item, quantity } = turn.state;
      if (value !== "charged") turn.send(stock, `${board}/${item}`, { add: quantity });
      finish(turn, statusAfter[value]);
    },
  });
}

const isWord = (value) => typeof value === "string" && /^\w{1,64}$/.test(value);
const isCount = (value) => Number.isSafeInteger(value) && value > 0;

/** The write and the end of the process are one commit, so an order gets one status. Its timer goes with it. */
function finish(turn, status) {
  const { board, id } = turn.state;
  turn.board(board).entity("orders").update([{ id, status }]);
  turn.retire();
}
