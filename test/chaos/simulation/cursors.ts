// Processes come and go while a relay carries their writes to two boards, on the two machines alone. Any request that
// the relay has ever made may arrive again, and some writes stay pending for hours.
import { LocalBoard } from "../../../libs/authority/test/board/local-board.ts";
import { hour, LocalRealm } from "../../../libs/authority/test/realm/local-realm.ts";
import { Random } from "../random.ts";

export type CursorLie = "doubled" | "stuck" | "kept";

export function simulateCursors(seed: number, steps = 300) {
  const random = new Random(seed);
  const realm = new LocalRealm();
  const { root } = realm;
  const boards = { a: new LocalBoard(), b: new LocalBoard() };
  const lies = new Set<CursorLie>();
  const counts = { collected: 0, reclaimed: 0 };
  const live: number[] = [];
  const copies: (() => unknown)[] = [];
  const applied = new Map<number, number>();

  /** A write may be repeated with no harm, so only the `seq` of its receipt shows a double. */
  function carry({ id, source, board, previous }) {
    const cursor = { source: `shop/${source.pid}`, position: id, previous };
    const request = boards[board].prepare("mutate.insert", {
      rows: [{ id: "r" }],
      onConflict: "replace",
      cursor,
    });
    const send = () => {
      const { value, error } = boards[board].send(request);
      if (value && value.seq !== (applied.get(id) ?? value.seq)) lies.add("doubled");
      if (value) applied.set(id, value.seq);
      if (error?._tag === "HistoryReclaimed" && /collected/.test(error.message)) counts.reclaimed++;
      return value;
    };
    copies.push(send);
    const receipt = send();
    if (!receipt) lies.add("stuck");
    else if (random.chance(0.8))
      root.do({ acknowledge: { output: id, result: { applied: { seq: receipt.seq } } } });
  }

  function collect({ board, pid, output }) {
    const send = () => boards[board].collect("shop", [{ pid, position: output }]);
    copies.push(send);
    send();
    if (!random.chance(0.8)) return;
    root.do({ forget_cursor: { output } });
    counts.collected++;
  }

  const pending = () => root.list("outputs", { classes: ["board"] }).map(({ board }) => board);
  const withOne = (items, act) => items.length > 0 && act(random.pick(items));
  const write = (pid: number, retire: boolean) => {
    root.turn(pid, { outputs: [{ board: { board: random.pick(["a", "b"]), mutation: "" } }], retire });
    if (retire) live.splice(live.indexOf(pid), 1);
  };
  const actions = [
    () => live.push(root.spawn()),
    () => withOne(live, (pid) => write(pid, random.chance(0.7))),
    () => withOne(pending(), carry),
    () => withOne(pending().slice(-2), carry),
    () => withOne(root.list("retired_cursors"), collect),
    () => withOne(copies, (send) => send()),
    () => realm.pass(hour / 2),
  ];
  for (let step = 0; step < steps; step++) random.pick(actions)();

  for (const pid of live) root.do({ retire: { pid } });
  while (!lies.has("stuck") && pending().length > 0) pending().forEach(carry);
  realm.pass(2 * hour);
  while (root.list("retired_cursors").length > 0) root.list("retired_cursors").forEach(collect);
  for (const send of copies) send();
  if (Object.values(boards).some(({ state }) => state.size({ name: "cursors" }) > 0)) lies.add("kept");
  return { lies: [...lies], counts, realm, boards };
}
