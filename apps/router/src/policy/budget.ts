export interface BudgetSettings {
  hedgePercent: number;
  hedgeBurst: number;
}

/** The balance is kept in hundredths of a hedge, so that it stays exact. */
const hedgeCost = 100;

/** Caps the load that hedging adds: a share of the requests, plus a burst. */
export class HedgeBudget {
  readonly #earning: number;
  readonly #balanceMax: number;
  #balance: number;

  constructor({ hedgePercent, hedgeBurst }: BudgetSettings) {
    this.#earning = hedgePercent;
    this.#balance = hedgeBurst * hedgeCost;
    this.#balanceMax = Math.max(this.#balance, hedgeCost);
  }

  get hedgesLeft(): number {
    return Math.floor(this.#balance / hedgeCost);
  }

  earn(): void {
    this.#add(this.#earning);
  }

  refund(hedges: number): void {
    this.#add(hedges * hedgeCost);
  }

  trySpend(): boolean {
    if (this.#balance < hedgeCost) return false;
    this.#balance -= hedgeCost;
    return true;
  }

  #add(amount: number): void {
    this.#balance = Math.min(this.#balance + amount, this.#balanceMax);
  }
}
