export type Cancel = () => void;

/** All that the policy knows of time. A simulation supplies its own. */
export interface Clock {
  /** Milliseconds that never run backwards. */
  now(): number;
  after(ms: number, action: () => void): Cancel;
}
