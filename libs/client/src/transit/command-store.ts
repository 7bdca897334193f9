/** Keeps signed commands from before they are sent until they are settled. One program uses it at a time. */
export interface CommandStore {
  /** Every envelope that was saved and not removed, in any order. */
  load(): Promise<string[]>;
  /** Must be durable when it resolves. `id` is 64 hex digits. */
  save(id: string, envelope: string): Promise<void>;
  /** Must be durable when it resolves, or a restart could apply what was reported as rejected. */
  remove(id: string): Promise<void>;
}
