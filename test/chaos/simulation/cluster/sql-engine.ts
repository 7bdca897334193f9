/** The node is bundled with this in place of its SQL engine, whose child processes no seed could replay. */
export class SqlEngine {
  forget(): void {}
}
