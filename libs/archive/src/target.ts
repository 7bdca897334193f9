import { everyLog } from "#journal/every-log";
import { type Marker, newMarker, requireServing, storageFormat } from "#journal/marker";
import { describeJournal, type JournalSettings, openBackend } from "#journal/open";
import type { Backend } from "#journal/store";
import { isPrefixIn, parseObjectsAddress } from "#objects/address";
import { createPrefix } from "#objects/open";
import { OperatorError } from "#operator/messages";
import { loaderFor } from "./log-loader.ts";
import type { TakePart } from "./parts.ts";
import { labelOf } from "./problems.ts";
import { flaggedUnfinished } from "./unfinished.ts";

export type TargetSettings = JournalSettings & { objects?: string | undefined };

export function isUnfinished({ status }: Marker): boolean {
  return status === "creating" || status === "restoring";
}

/** Says so if a store's objects lie elsewhere than `url` asks. */
export function otherPlace(
  { objects }: Pick<Marker, "objects">,
  url: string | undefined,
): string | undefined {
  if (url === undefined || (objects !== undefined && isPrefixIn(url, objects))) return undefined;
  return `its objects lie in ${objects ?? "the journal"}, not in ${url}`;
}

/** A store that a restore or a move fills. No node serves from it between `claim` and the end of `fill`. */
export class Target {
  private constructor(
    readonly backend: Backend,
    readonly found: Marker | undefined,
    private readonly settings: TargetSettings,
  ) {}

  static async use<Result>(
    settings: TargetSettings,
    use: (target: Target) => Promise<Result>,
  ): Promise<Result> {
    if (settings.objects !== undefined) parseObjectsAddress(settings.objects);
    const { backend, marker } = await openBackend(settings);
    try {
      return await use(new Target(backend, marker, settings));
    } finally {
      await backend.close();
    }
  }

  /**
   * Takes a store that has no log, or goes on with one that was being filled from the same origin. `offered` is a
   * prefix of objects that it takes over, unless it has one or is asked for another.
   */
  async claim(
    terms: Pick<Marker, "origin" | "restored">,
    newId: string | undefined,
    offered?: string,
  ): Promise<Marker> {
    const { backend, found } = this;
    if (!found) {
      const marker = newMarker("restoring");
      await backend.install({
        ...marker,
        id: newId ?? marker.id,
        ...terms,
        objects: await this.prefix(offered),
      });
    } else if (found.origin === terms.origin && isUnfinished(found)) {
      if (found.format !== storageFormat)
        throw this.refusal(
          "an earlier release began to fill it: finish with that release, or empty the store",
        );
      this.requireAskedPlace(found);
      await backend.install({ ...found, status: "restoring" });
      // The last run may have been stopped while it was opening the store, bucket by bucket.
      await backend.changeMarker({ ...found, status: "open" }, { ...found, status: "restoring" });
    } else {
      await this.takeOver(found, terms, offered);
    }
    const marker = await backend.readMarker();
    if (marker?.status === "restoring" && marker.origin === terms.origin) return marker;
    throw this.refusal("another command has taken it");
  }

  /** Opens the store once `load` has ended. `hasObjects` says that it has taken over a whole prefix. */
  async fill(marker: Marker, load: (take: TakePart) => Promise<void>, hasObjects = false): Promise<void> {
    const store = this.backend.open(marker);
    const copy = (): Promise<void> => load(loaderFor(store));
    await (marker.objects === undefined || hasObjects ? copy() : flaggedUnfinished(store.objects, copy));
    if (await this.backend.changeMarker(marker, { ...marker, status: "open" })) return;
    throw this.refusal("its marker changed meanwhile");
  }

  refusal(why: string): OperatorError {
    return new OperatorError(`cannot fill ${describeJournal(this.settings.journal)}: ${why}`);
  }

  private async prefix(offered: string | undefined): Promise<string | undefined> {
    const { objects: url } = this.settings;
    return url === undefined || (offered !== undefined && isPrefixIn(url, offered))
      ? offered
      : createPrefix(url);
  }

  private requireAskedPlace(found: Marker): void {
    const misplaced = otherPlace(found, this.settings.objects);
    if (misplaced) throw this.refusal(misplaced);
  }

  /** A node may write the first log between the look and the change, so there is a second look. */
  private async takeOver(found: Marker, terms: Partial<Marker>, offered: string | undefined): Promise<void> {
    if (found.status === "restoring") {
      throw this.refusal("it holds part of another restore or move: finish that, or empty the store");
    }
    try {
      requireServing(found, this.settings.installation);
    } catch (error) {
      throw this.refusal((error as Error).message);
    }
    await this.requireNoLog(found);
    if (found.objects !== undefined) this.requireAskedPlace(found);
    const objects = found.objects ?? (await this.prefix(offered));
    const claimed: Marker = {
      ...found,
      format: storageFormat,
      status: "restoring",
      ...terms,
      objects,
      movingObjects: undefined,
    };
    if (!(await this.backend.changeMarker(found, claimed))) return;
    await this.requireNoLog(claimed).catch(async (error) => {
      await this.backend.changeMarker(claimed, found);
      throw error;
    });
  }

  private async requireNoLog(marker: Marker): Promise<void> {
    for await (const log of everyLog(this.backend.open(marker).journal)) {
      throw this.refusal(`it is in use, by ${labelOf(log)} for one; choose an empty store`);
    }
  }
}
