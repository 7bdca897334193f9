import { defineKind } from "lakefront/worker";

/** One process for each account. A debit and the message that credits the other side are one turn. */
export const account = defineKind({
  name: "account",
  initial: () => ({ balance: 0 }),

  onMessage(turn, message) {
    const { state, origin } = turn;
    const { type, amount, to } = message ?? {};
    // Throwing would block the account, so a bad request gets an answer instead.
    if (!Number.isSafeInteger(amount) || amount <= 0) return { refused: "the amount must be whole cents" };

    if (type === "deposit" || (type === "credit" && origin.process?.kind === "account")) {
      state.balance += amount;
    } else if (type === "transfer") {
      if (typeof to !== "string" || !/^[\w-]{1,64}$/.test(to))
        return { refused: "that is no account's name" };
      if (amount > state.balance) return { refused: "insufficient funds" };
      state.balance -= amount;
      turn.send("account", to, { type: "credit", amount });
    } else {
      return { refused: "the type must be deposit or transfer" };
    }
    return { balance: state.balance };
  },

  onUndelivered(turn, { message }) {
    turn.state.balance += message.amount;
  },
});
