import { setTimeout as pause } from "node:timers/promises";
import { expect, test } from "vitest";
import { parseContents } from "#client/board/outbox/contents";
import { defineStorage, type TextStore } from "#client/node";
import { until } from "#harness/until";
import { Random } from "../../chaos/random.ts";
import { browser, isWrite, lost, Network, record } from "./tabs.ts";

const never = new Promise<never>(() => {});

// The seed chooses the faults. Their interleaving is the event loop's.
test.each([1, 2, 3, 4, 5, 6])(
  "seed %i: through lost messages, late copies, failing storage and dying tabs, each write lands once and in order",
  async (seed) => {
    const random = new Random(seed);
    const { id, storage, openTab, direct } = browser();
    await direct.insert([{ id: "a", n: 0 }]);
    let faultRate = 0.15;
    const fault = () => random.chance(faultRate);
    const dawdle = () => (fault() ? pause(random.whole(0, 15)) : undefined);
    /** Every key that was stored, in that order, with its write's number and the time of sending that was stored. */
    const stored = new Map<string, { meta: number; sentAt?: number }>();
    const lateCopies: (() => Promise<unknown>)[] = [];
    const offences: string[] = [];
    let made = 0;

    function startTab() {
      let isDead = false;
      const shared: TextStore = {
        async read(name) {
          const text = await storage.read(name);
          await dawdle();
          return isDead ? never : text;
        },
        async update(name, change) {
          await dawdle();
          if (isDead) return never;
          if (fault()) throw new Error("the disk failed");
          await storage.update(name, (before) => {
            const text = change(before);
            for (const { key, write } of parseContents(text).pending)
              stored.set(key, {
                meta: JSON.parse(write.body).meta,
                sentAt: stored.get(key)?.sentAt ?? write.sentAt,
              });
            return text;
          });
          await dawdle();
        },
        watch: (name, onChange) => storage.watch(name, () => setTimeout(onChange, random.whole(0, 20))),
      };
      const network = new Network();
      network.route = async (request, deliver) => {
        if (isDead) return never;
        if (isWrite(request)) {
          const { idempotencyKey } = JSON.parse(request.body);
          if (request.headers["x-lakefront-sent-at"] !== String(stored.get(idempotencyKey)?.sentAt))
            offences.push(`${idempotencyKey} left with a time that was not stored`);
          lateCopies.push(deliver);
        }
        if (fault()) return lost;
        const delivery = await deliver();
        await dawdle();
        return fault() ? lost : delivery;
      };
      const outbox = openTab({ storage: defineStorage(shared), network });
      const view = record(outbox.live());
      const die = () => {
        isDead = true;
        outbox.close();
      };
      return { outbox, view, die };
    }

    const tabs = [startTab(), startTab(), startTab()];
    const views = tabs.map(({ view }) => view);
    const told = new Map<number, string>();
    const isDoomed = (meta: number) => meta % 7 === 0;
    while (made < 60) {
      const at = random.whole(0, tabs.length - 1);
      const meta = ++made;
      // Each write says which it is, so a row shows how many increments it can hold.
      const rows = isDoomed(meta) ? [{ id: "absent" }] : [{ id: "a", [`w${meta}`]: true }];
      const increment = isDoomed(meta) ? {} : { a: { n: 1 } };
      void tabs[at].outbox
        .update(rows, { increment, meta })
        .then((result) => (result.outcome === "queued" ? result.settled : result))
        .then(({ outcome }) => told.set(meta, outcome));
      if (random.chance(0.7)) await pause(random.whole(0, 12));
      if (fault() && lateCopies.length > 0) await random.pick(lateCopies)();
      if (!fault()) continue;
      tabs[at].die();
      tabs[at] = startTab();
      views.push(tabs[at].view);
    }
    faultRate = 0;
    await Promise.all(tabs.map(({ outbox }) => outbox.dismiss("waits for its tab's writes to be stored")));
    await until("all is sent", async () => parseContents(await storage.read(`${id}/`)).pending.length === 0);
    for (const deliver of lateCopies) await deliver();

    const inOrder = [...stored.values()].map(({ meta }) => meta);
    const applied = (await direct.changes(1)).changes.map(({ payload }) => payload.meta);
    expect(offences).toEqual([]);
    expect(applied).toEqual(inOrder.filter((meta) => !isDoomed(meta)));
    expect(applied.length).toBeGreaterThan(20);
    for (const [meta, outcome] of told)
      if (outcome !== "uncertain")
        expect([meta, applied.includes(meta)]).toEqual([meta, outcome === "accepted"]);
    for (const { outbox, view } of tabs) {
      await view.shows("the stored row", ([row]) => row._seq > 0 && row.n === applied.length);
      await until("no write is pending", () => outbox.status.pending.length === 0);
      expect(outbox.status.failed.map(({ meta }) => meta)).toEqual(inOrder.filter(isDoomed));
    }
    for (const { rows } of views.flatMap(({ results }) => results))
      expect(rows[0].n).toBe(Object.keys(rows[0]).filter((column) => column.startsWith("w")).length);
  },
);
