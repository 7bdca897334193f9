import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { upgrade } from "#archive/upgrade";
import { type Marker, needsUpgrade } from "#journal/marker";
import { initJournal, type JournalSettings, openBackend } from "#journal/open";

/** Creates or upgrades the installation. One in the data folder keeps its objects in `objectsFolder`. */
export async function prepareStore(
  settings: JournalSettings,
  objectsFolder: string | undefined,
  report: (line: string) => void,
): Promise<void> {
  const found = await followFolder(settings, objectsFolder);
  const objects = objectsFolder && found?.objects === undefined ? `file:${objectsFolder}` : undefined;
  await initJournal({ ...settings, objects });
  if (!found || !(needsUpgrade(found) || objects || found.movingObjects)) return;
  report("Upgrading the stored data. Earlier releases cannot open it afterwards.");
  await upgrade({ ...settings, objects }, () => {});
}

/** The marker has the objects' whole path, so a data folder that was moved or copied must be told of its own. */
async function followFolder(settings: JournalSettings, objectsFolder?: string): Promise<Marker | undefined> {
  const { backend, marker } = await openBackend(settings);
  try {
    if (!objectsFolder || !marker?.objects?.startsWith("file:")) return marker;
    const here = join(objectsFolder, basename(marker.objects));
    if (marker.objects !== `file:${here}` && existsSync(here))
      await backend.changeMarker(marker, { ...marker, objects: `file:${here}` });
    return marker;
  } finally {
    await backend.close();
  }
}
