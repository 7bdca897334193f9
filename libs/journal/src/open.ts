import { isPrefixIn, parseObjectsAddress } from "#objects/address";
import { createPrefix, ObjectsUnusable } from "#objects/open";
import { OperatorError } from "#operator/messages";
import { type JournalAddress, parseAddress } from "./address.ts";
import { followUpgrades } from "./following.ts";
import {
  beforeSealing,
  type Installation,
  installationOf,
  type Marker,
  needsUpgrade,
  newMarker,
  requireServing,
} from "./marker.ts";
import type { JournalSettings } from "./settings.ts";
import type { Backend, Store } from "./store.ts";

export { type JournalSettings, journalSettings, objectsSetting } from "./settings.ts";

/** The URL without its credentials. */
export function describeJournal(url: string): string {
  return parseAddress(url).shown;
}

/** Each kind of store is loaded on demand, so that a process holds the code of only one. */
async function backendAt(address: JournalAddress, settings: JournalSettings): Promise<Backend> {
  switch (address.kind) {
    case "single":
    case "sentinel":
    case "cluster": {
      const { RedisBackend } = await import("./redis/backend.ts");
      return new RedisBackend(address, settings);
    }
    case "postgres": {
      const { PostgresBackend } = await import("./postgres/backend.ts");
      return new PostgresBackend(address, settings);
    }
    case "file": {
      if (settings.replicas > 0) throw new OperatorError("a folder has no replicas: leave out --replicas");
      const { LmdbBackend } = await import("./embedded/lmdb-backend.ts");
      return new LmdbBackend(address.folder, settings.journalTimeoutMs, settings.writerProgram);
    }
  }
}

/** Any failure closes the store, and is reported in one line that names it. */
async function withBackend<T>(settings: JournalSettings, use: (backend: Backend) => Promise<T>): Promise<T> {
  const address = parseAddress(settings.journal);
  let backend: Backend | undefined;
  try {
    backend = await backendAt(address, settings);
    return await use(backend);
  } catch (error) {
    await backend?.close();
    if (error instanceof ObjectsUnusable) throw error;
    throw new OperatorError(`cannot use the journal at ${address.shown}: ${(error as Error).message}`, {
      cause: error,
    });
  }
}

/** Throws if `--objects` names another place than the one that the marker has. */
export function requireSameObjects(marker: Marker, url: string | undefined): void {
  if (url === undefined || marker.objects === undefined || isPrefixIn(url, marker.objects)) return;
  throw new OperatorError(`its objects lie in ${marker.objects}, and cannot be moved to ${url}`);
}

/** Creates an installation in an empty store. One that is already there is left as it is. */
export async function initJournal(
  settings: JournalSettings & { objects?: string },
): Promise<{ installation: Installation; created: boolean }> {
  const url = settings.objects === undefined ? undefined : parseObjectsAddress(settings.objects).url;
  return withBackend(settings, async (backend) => {
    const found = await backend.readMarker();
    // An operator who names an installation expects its data, which a new one would not have.
    const isUnmarked = !found || (found.status === "creating" && found.origin === undefined);
    const created = settings.installation === undefined && isUnmarked;
    if (created) {
      const proposed = found ?? { ...newMarker("creating"), objects: url && (await createPrefix(url)) };
      await backend.install({ ...proposed, status: "open" });
    }
    const marker = requireServing(await backend.readMarker(), settings.installation);
    requireSameObjects(marker, url);
    await backend.close();
    return { installation: installationOf(marker), created };
  });
}

/** For a command. Its calls are declined once the marker changes in any way. */
export function openStore(settings: JournalSettings): Promise<Store> {
  return withBackend(settings, async (backend) => {
    const marker = requireServing(await backend.readMarker(), settings.installation);
    const problem = needsUpgrade(marker);
    if (problem) throw new OperatorError(problem);
    return backend.open(marker);
  });
}

/** For a node, which waits for `upgrade` if the format is an older one, and goes on when the objects move. */
export function openStoreToServe(settings: JournalSettings): Promise<Store> {
  return withBackend(settings, async (backend) =>
    followUpgrades(backend, requireServing(await backend.readMarker(), settings.installation)),
  );
}

/** For the commands that work on a store whatever its status. The caller closes it. */
export function openBackend(
  settings: JournalSettings,
  check: (marker: Marker | undefined) => void = () => {},
): Promise<{ backend: Backend; marker: Marker | undefined }> {
  return withBackend(settings, async (backend) => {
    const marker = await backend.readMarker();
    check(marker);
    return { backend, marker };
  });
}

/** Opens a store of any format that is serving, or one that a move has sealed, whose data is still whole. */
export function openStoreToRead(settings: JournalSettings, onSealed?: () => void): Promise<Store> {
  return withBackend(settings, async (backend) => {
    const marker = await backend.readMarker();
    requireServing(beforeSealing(marker), settings.installation);
    if (marker?.status === "sealed") onSealed?.();
    return backend.open(marker as Marker);
  });
}
