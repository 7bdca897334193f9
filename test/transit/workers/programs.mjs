// Programs that the tests start and kill. Usage: node programs.mjs ROLE TERMS_AS_JSON
import { join } from "node:path";

const built = (file) => import(join(process.env.LAKEFRONT_TEST_DIST, file));
const { connectRealm, undiciTransport } = await built("client-node.js");
const { defineEffect, defineKind, openCommandFolder, startWorker } = await built("worker.js");

const [role, json] = process.argv.slice(2);
const { access, ...terms } = JSON.parse(json);
const forever = () => new Promise(() => setInterval(() => {}, 1000));

/** Each side of a pair counts its transfers, and notes any that is not the very next. */
const account = defineKind({
  name: "account",
  initial: () => ({ balance: 1000, sent: {}, received: {}, faults: [] }),
  onMessage(turn, { to, amount, index }) {
    const { state, origin } = turn;
    const [counts, other] = origin.process ? [state.received, origin.process.key] : [state.sent, to];
    if (index !== (counts[other] ?? 0) && state.faults.length < 5) state.faults.push({ origin, index });
    counts[other] = (counts[other] ?? 0) + 1;
    state.balance += origin.process ? amount : -amount;
    if (!origin.process) turn.send("account", to, { amount, index });
  },
});

const effects = [true, false].map((idempotent) =>
  defineEffect({
    name: idempotent ? "repeatable" : "once",
    idempotent,
    run(input, { idempotencyKey, attempt }) {
      console.log(JSON.stringify({ input, idempotencyKey, attempt }));
      return terms.hangs ? forever() : "done";
    },
  }),
);

const caller = defineKind({
  name: "caller",
  effects,
  initial: () => ({}),
  onMessage(turn) {
    for (const effect of effects) turn.effect(effect, effect.name, { tag: `my ${effect.name}` });
  },
  onEffect(turn, outcome) {
    turn.state[outcome.name] = outcome;
  },
});

const roles = {
  async worker() {
    const kinds = [account, caller].filter(({ name }) => name === terms.kind);
    await startWorker(connectRealm(access), { kinds, heartbeatMs: terms.heartbeatMs });
  },

  /** Sends in small bursts as the key's own principal, once its twin is there too. */
  async sender() {
    const realm = connectRealm(access);
    const sink = realm.process("sink", "shared");
    await realm.process("sink", "ready").send(terms.name);
    while ((await realm.process("sink", "ready").info()).queued < 2);
    for (let n = 0; n < terms.count; n += 2) {
      // Both programs send the very same messages, which only the nonce tells apart.
      const outcomes = await Promise.all([sink.send(n), sink.send(n + 1)]);
      if (outcomes.some(({ outcome }) => outcome !== "accepted")) throw new Error(JSON.stringify(outcomes));
    }
  },

  /** Saves two sends and hears of neither. The first reaches the realm, and the second never leaves. */
  async deafSender() {
    const network = undiciTransport();
    let commands = 0;
    const send = (request) => {
      if (request.path !== "/v1/command") return network.send(request);
      const gone = ++commands === 1 ? network.send(request).delivery : Promise.resolve();
      return { delivery: gone.then(() => console.log(request.body)).then(forever), cancel() {} };
    };
    const store = await openCommandFolder(terms.folder);
    const realm = connectRealm({ ...access, store, runtime: { transport: { send } } });
    for (const value of ["31", "32"]) {
      realm.command({ send: { to: { named: { kind: "sink", key: "saved" } }, value } });
      while (commands < Number(value) - 30) await new Promise(setImmediate);
    }
  },
};

await roles[role]();
console.log("started");
