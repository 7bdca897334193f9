import { expect, test } from "vitest";
import { moveLogOut } from "#archive/move-out";
import { operatorReplica } from "#archive/repair";
import { verifyLog } from "#archive/verify";
import { realmMachine } from "#authority/realm/machine";
import { createRealm, deleteRealm } from "#authority/realm/operator";
import { memoryStore } from "#harness/memory-store";
import { placesHolding } from "#harness/stored-text";
import { Key } from "#harness/transit";
import { movingObjects } from "#objects/moving";
import { pointerOf } from "#storage/checkpoint";
import { shop } from "../sample.ts";

const rootKey = new Key().publicKey;

/** A realm whose objects are still in the journal. `meanwhile` runs between the reading and the storing of the first. */
async function moveWith(meanwhile: (parts) => Promise<unknown>) {
  const [before, bucket] = [memoryStore(), memoryStore().objects];
  const creator = operatorReplica(before, shop, realmMachine);
  await creator.submit((overlay) =>
    createRealm(overlay, { realm: shop.name, rootKey, clockErrorMsMax: null, now: Date.now() }),
  );
  await creator.rest();
  const store = { ...before, objects: movingObjects(before.ownObjects, bucket) };
  let isFirst = true;
  await moveLogOut(
    store,
    {
      ...bucket,
      async put(...given) {
        if (isFirst) await meanwhile({ store, bucket });
        isFirst = false;
        await bucket.put(...given);
      },
    },
    shop,
  );
  expect(await store.ownObjects.list(shop)).toEqual([]);
  expect(await verifyLog(store, shop)).toHaveProperty("tally");
  return store;
}

test("an object that is erased while it is being copied does not come back", async () => {
  const store = await moveWith(async ({ store }) => {
    expect(await placesHolding(store, shop, rootKey)).toEqual(["history", "root"]);
    const replica = operatorReplica(store, shop, realmMachine);
    await replica.submit((overlay) => deleteRealm(overlay, Date.now()));
    expect(await replica.erase()).toBe(true);
  });
  expect(await placesHolding(store, shop, rootKey)).toEqual([]);
});

test("one that a second upgrade moves meanwhile is kept, and the log is due for collection", async () => {
  const store = await moveWith(async ({ store, bucket }) => {
    await moveLogOut(store, bucket, shop);
    const { checkpoint } = await store.journal.read(shop, 0, 0);
    const manifest = JSON.stringify({ ...pointerOf(checkpoint), mark: undefined });
    await store.journal.commitCheckpoint(shop, { ...checkpoint, id: "swept", manifest }, checkpoint.id);
  });
  expect(await placesHolding(store, shop, rootKey)).toEqual(["history", "root"]);
  expect(pointerOf((await store.journal.read(shop, 0, 0)).checkpoint).mark).toBeDefined();
});
