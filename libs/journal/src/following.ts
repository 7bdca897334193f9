import { asUnavailable, Declined, failedAppend } from "./failures.ts";
import { isUpgradeOf, type Marker, storageFormat, Upgraded } from "./marker.ts";
import type { Backend, Store } from "./store.ts";

/**
 * A node's store, which goes on through each change that `upgrade` makes to the marker. It is never opened with an
 * older format's marker: until the format is raised the journal itself declines every call, and from then on none.
 */
export function followUpgrades(backend: Backend, found: Marker): Store {
  let marker: Marker = { ...found, format: storageFormat };
  let current = backend.open(marker);
  const older = found.format < storageFormat ? backend.open(found) : undefined;
  let reopening: Promise<void> | undefined;

  // No object may go to a new place while another node can still look for it in the old one alone.
  async function reopen(): Promise<void> {
    try {
      await backend.finishUpgradeStep();
      const latest = await backend.readMarker();
      if (!latest || !isUpgradeOf(marker, latest)) return;
      current = backend.open(latest);
      marker = latest;
    } catch (error) {
      const { message, fault } = asUnavailable(error);
      throw new Declined(message, { fault });
    } finally {
      reopening = undefined;
    }
  }

  async function call<Result>(use: (store: Store) => Promise<Result>): Promise<Result> {
    for (;;) {
      const used = current;
      try {
        return await use(used);
      } catch (error) {
        if (!(error instanceof Upgraded)) throw error;
        if (used === current) reopening ??= reopen();
        await reopening;
        if (used === current) throw error;
      }
    }
  }

  const objectsIn = (part: "objects" | "ownObjects"): Store["objects"] => ({
    put: (...args) => call((store) => store[part].put(...args)),
    get: (...args) => call((store) => store[part].get(...args)),
    list: (...args) => call((store) => store[part].list(...args)),
    delete: (...args) => call((store) => store[part].delete(...args)),
  });

  return {
    get installation() {
      return current.installation;
    },
    journal: {
      append: (...args) =>
        call(async ({ journal }) => {
          const outcome = await journal.append(...args);
          if (outcome.kind === "refused" && outcome.cause instanceof Upgraded) throw outcome.cause;
          return outcome;
        }).catch(failedAppend),
      releaseClaim: (...args) => call(({ journal }) => journal.releaseClaim(...args)),
      read: (...args) => call(({ journal }) => journal.read(...args)),
      list: (...args) => call(({ journal }) => journal.list(...args)),
      commitCheckpoint: (...args) => call(({ journal }) => journal.commitCheckpoint(...args)),
      trim: (...args) => call(({ journal }) => journal.trim(...args)),
      quarantine: (...args) => call(({ journal }) => journal.quarantine(...args)),
    },
    objects: objectsIn("objects"),
    ownObjects: objectsIn("ownObjects"),
    blobs: {
      get: (...args) => call(({ blobs }) => blobs.get(...args)),
      put: (...args) => call(({ blobs }) => blobs.put(...args)),
      delete: (...args) => call(({ blobs }) => blobs.delete(...args)),
    },
    leases: {
      open: (...args) => call(({ leases }) => leases.open(...args)),
      renew: (...args) => call(({ leases }) => leases.renew(...args)),
      close: (...args) => call(({ leases }) => leases.close(...args)),
      oldestPosition: (...args) => call(({ leases }) => leases.oldestPosition(...args)),
    },
    ping: () => call((store) => store.ping()),
    // A node that waits must know the time by its first request.
    time: () =>
      call((store) => store.time()).catch((error) =>
        older && asUnavailable(error).fault === "journal_needs_upgrade"
          ? older.time()
          : Promise.reject(error),
      ),
    limits: (...args) => call((store) => store.limits(...args)),
    startLogAt: (...args) => call((store) => store.startLogAt(...args)),
    readChunk: (...args) => call((store) => store.readChunk(...args)),
    unlistedLogs: () => call((store) => store.unlistedLogs()),
    close: () => current.close(),
  };
}
