import { beforeAll, describe, expect, test } from "vitest";
import { type PostgresServer, startPostgres } from "#harness/postgres";
import { scratchFolder } from "#harness/program";
import { startRedis } from "#harness/redis";
import { lacks } from "#harness/tools";
import { type Marker, newMarker } from "../src/marker.ts";
import { initJournal, openBackend } from "../src/open.ts";
import { failure, initAndOpen, open, settingsFor, Writer } from "./fixtures.ts";

function installationContract(emptyStore: () => Promise<string>) {
  async function marked(marker: Marker) {
    const url = await emptyStore();
    const { backend } = await openBackend(settingsFor(url));
    await backend.install(marker);
    await backend.close();
    return url;
  }

  test("an empty store is refused until init, which can be repeated and keeps the data", async () => {
    const url = await emptyStore();
    await expect(open(url)).rejects.toThrow(/no installation.*lakefront init/);
    const { installation, created } = await initJournal(settingsFor(url));
    expect(created).toBe(true);
    const writer = new Writer(await open(url));
    await writer.add();
    expect(await initJournal(settingsFor(url))).toEqual({ installation, created: false });
    writer.store = await open(url, { installation: installation.id });
    await writer.expectAllStored();
  });

  test("inits that run at once agree on one installation", async () => {
    const url = await emptyStore();
    const results = await Promise.all([1, 2, 3].map(() => initJournal(settingsFor(url))));
    const { installation } = await open(url);
    expect(results.map((result) => result.installation)).toEqual([installation, installation, installation]);
  });

  test("naming an installation refuses any other, and keeps init from filling an empty store", async () => {
    const url = await emptyStore();
    const expecting = settingsFor(url, { installation: "mine" });
    await expect(initJournal(expecting)).rejects.toThrow(/no installation/);
    const { id } = (await initAndOpen(url)).installation;
    await expect(open(url, expecting)).rejects.toThrow(`holds installation ${id}, not mine`);
    await expect(initJournal(expecting)).rejects.toThrow(`holds installation ${id}, not mine`);
  });

  test("a restored store says so", async () => {
    const restored = { at: 1_700_000_000_000, position: 2 ** 52 + 1 };
    const marker = { ...newMarker("open"), restored };
    expect((await open(await marked(marker))).installation).toEqual({ id: marker.id, restored });
  });

  test.each([
    ["sealed", /sealed/],
    ["restoring", /restore/],
  ] as const)("a %s store is neither served nor initialised", async (status, message) => {
    const url = await marked(newMarker(status));
    await expect(open(url)).rejects.toThrow(message);
    await expect(initJournal(settingsFor(url))).rejects.toThrow(message);
  });

  test("a sealed store can be read on purpose, and takes no append from anyone", async () => {
    const marker = newMarker("sealed");
    const { backend } = await openBackend(settingsFor(await marked(marker)));
    for (const status of ["sealed", "open"] as const) {
      expect(await new Writer(backend.open({ ...marker, status })).offer()).toEqual(
        failure("refused", /sealed/),
      );
    }
    expect((await new Writer(backend.open(marker)).read()).head.position).toBe(0);
    await backend.close();
  });

  test("a closed journal refuses calls", async () => {
    const writer = new Writer(await initAndOpen(await emptyStore()));
    await writer.store.close();
    expect(await writer.offer()).toEqual(failure("refused", /closed/));
    await expect(writer.read()).rejects.toMatchObject({ name: "JournalUnavailable" });
  });
}

describe("LMDB", () => installationContract(async () => `file:${scratchFolder()}/new.folder`));
describe.skipIf(await lacks("redis-server"))("Redis", () => {
  installationContract(async () => (await startRedis()).url);
});
describe.skipIf(await lacks("postgres"))("PostgreSQL", () => {
  let server: PostgresServer;
  let schemas = 0;
  beforeAll(async () => {
    server = await startPostgres();
  });
  installationContract(async () => `${server.url}?schema=s${schemas++}`);
});
