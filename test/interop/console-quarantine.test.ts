import { expect, onTestFinished } from "vitest";
import { generateKey } from "#cli/realms/keys";
import { initRealm } from "#cli/realms/operator";
import { settingsFor } from "#harness/transit-realm";
import { emptyHead } from "#journal/entry";
import { openStore } from "#journal/open";
import { look, shows, textsOf } from "./console-page.ts";
import { cluster, insert, open, testOnStage } from "./console-stage.ts";

const test = await testOnStage();

test("the first page names the quarantined boards of its token and the realm of its key, and no others", async () => {
  for (const board of ["sound", "mine", "theirs"]) await insert(board, [{ id: "a" }]);
  const key = generateKey();
  const settings = settingsFor(cluster.journal);
  await initRealm(settings, { realm: "shop", rootKey: key.public_key, clockErrorMsMax: null });
  const store = await openStore(settings);
  onTestFinished(() => store.close());
  const confirmed = { ...emptyHead, position: 9 };
  await store.journal.quarantine({ kind: "realm", name: "shop" }, confirmed, "lost");
  for (const name of ["mine", "theirs"]) {
    await store.journal.quarantine({ kind: "board", name }, confirmed, "lost");
    await expect(insert(name, [{ id: "b" }])).rejects.toThrow("LogQuarantined");
  }

  const { page } = await open(`realm=shop&key=${key.secret_key}`, { boards: ["sound", "mine"] });
  for (const text of ["quarantinedBoard mine", "quarantinedRealm shop"])
    await shows(page, ".concerns li", text);
  expect(await textsOf(page, ".concerns strong")).toEqual(["Board mine", "Realm shop"]);
  await look(page, "quarantined");
});
