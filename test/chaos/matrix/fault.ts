import type { Round } from "./round.ts";

export type Heal = () => Promise<unknown>;

export interface Fault {
  name: string;
  /** Whether it must leave writes in doubt, on both surfaces. */
  causesDoubt: boolean;
  /** It, or the function that it returns, throws unless there is evidence that the fault took effect. */
  inject(round: Round): Promise<Heal>;
}
