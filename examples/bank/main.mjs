// With `npm start` running: node examples/bank/main.mjs
import { randomInt, randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { startWorker } from "lakefront/worker";
import { account } from "./account.mjs";
import { realm } from "./realm.mjs";

const opening = 1000;
const transfers = 1000;
const run = randomUUID().slice(0, 8);
const names = ["a", "b", "c", "d", "e"].map((letter) => `${run}-${letter}`);

const worker = await startWorker(realm, { kinds: [account] });
const bank = await realm.session();

async function ask(name, message) {
  const result = await bank.process(account, name).call(message);
  if (result.outcome !== "replied") throw new Error(`${name} gave no reply: ${JSON.stringify(result)}`);
  return result.reply;
}

/** Money is on its way while an account has outputs to deliver, and then while one has inputs to consume. */
async function isAtRest() {
  for (const count of ["pending_outputs", "queued"]) {
    const infos = await Promise.all(names.map((name) => bank.process(account, name).info()));
    if (infos.some((info) => info[count] > 0)) return false;
  }
  return true;
}

await Promise.all(names.map((name) => ask(name, { type: "deposit", amount: opening })));
console.log(`Opened ${names.length} accounts with ${opening} each`);

const anyName = () => names[randomInt(names.length)];
const replies = await Promise.all(
  Array.from({ length: transfers }, () =>
    ask(anyName(), { type: "transfer", to: anyName(), amount: randomInt(1, 10) }),
  ),
);
const refused = replies.filter((reply) => reply.refused).length;
console.log(`Made ${transfers - refused} transfers, and ${refused} were refused for lack of funds`);

while (!(await isAtRest())) await pause(50);
let total = 0;
for (const name of names) {
  const { balance } = await bank.process(account, name).state();
  console.log(`  ${name}  ${balance}`);
  total += balance;
}
console.log(`Total ${total}, of ${opening * names.length} deposited`);
process.exitCode = total === opening * names.length ? 0 : 1;
await worker.stop();
