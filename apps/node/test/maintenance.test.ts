import { expect, onTestFinished, test } from "vitest";
import { until } from "#harness/until";
import { LocalRealm } from "../../../libs/authority/test/realm/local-realm.ts";
import { systemTimers } from "../src/clock.ts";
import { Maintenance } from "../src/realms/maintenance.ts";

test("realms that wait for the object store hold up no realm that is in memory", async () => {
  const realm = new LocalRealm();
  realm.root.do({
    set_timer: { to: { pid: realm.root.spawn() }, name: "t", due: { after_ms: 1 }, value: "" },
  });
  const begun = new Set<string>();
  const replicaOf = ({ name }) => ({
    cached: name === "warm" ? realm : { position: 0 },
    submitTask: () => new Promise(() => begun.add(name)),
  });
  const now = () => realm.now + 1000;
  const maintenance = new Maintenance({
    store: { leases: { oldestPosition() {} } },
    replicas: { get: replicaOf, peek: replicaOf },
    timers: systemTimers,
    clock: { now, readForMaintenance: () => ({ now: now() }) },
    report() {},
  });
  onTestFinished(() => maintenance.stop());
  for (let n = 0; n < 20; n++) maintenance.notice(`cold${n}`, realm, true);
  await until("the cold ones have all their places", () => begun.size === 16);
  maintenance.notice("warm", realm, true);
  await until("the warm one is maintained", () => begun.has("warm"));
  expect(begun.size).toBe(17);
});

test("a survey reads a realm that is in memory while another waits for the object store", async () => {
  const asked = [];
  const replicaOf = ({ name }) => ({
    cached: { position: Number(name === "warm") },
    reads: {
      ask() {
        asked.push(name);
        return name === "warm" ? { kind: "refused" } : new Promise(() => {});
      },
    },
  });
  const listed = ["cold", "colder", "warm"].map((name) => ({ name, position: 2 }));
  await new Maintenance({
    store: { journal: { list: (_, { after }) => (after ? [] : listed) } },
    replicas: { get: replicaOf, peek: replicaOf },
    report: (error) => asked.push(error),
  }).scan();
  expect(asked).toEqual(["cold", "warm"]);
});
