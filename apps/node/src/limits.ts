import type { Logger } from "pino";
import type { Store } from "#journal/store";
import { repeat, type Timers } from "./clock.ts";
import type { NodeSettings } from "./settings.ts";

/** The settings that can decide what a log records, and so must be the same on every node. */
const boardLimitNames = [
  "mutationBytesMax",
  "changeBytesMax",
  "boardBytesMax",
  "columnsMax",
  "entitiesMax",
  "keysMax",
  "keyMsMax",
  "sentAtAheadMsMax",
] as const;
const realmLimitNames = ["clockErrorMs"] as const;

type LimitName = (typeof boardLimitNames)[number] | (typeof realmLimitNames)[number];
export type Limits = Readonly<Pick<NodeSettings, LimitName>>;

const refreshMs = 1000;

/** The installation's limits. A node publishes its own when it starts, and from then on follows the journal's. */
export class InstallationLimits {
  readonly #store: Pick<Store, "limits">;
  readonly #log: Logger;
  /** Only those of the surfaces that this node serves, since its flags say nothing of the others. */
  readonly #names: LimitName[];
  readonly #own: Limits;
  #unpublished: LimitName[];
  /** Replaced whole when one changes, so a request that keeps it sees one set. */
  current: Limits;

  constructor(store: Pick<Store, "limits">, settings: NodeSettings, log: Logger) {
    this.#store = store;
    this.#log = log;
    this.#names = [
      ...(settings.surface === "native" ? [] : boardLimitNames),
      ...(settings.surface === "boards" ? [] : realmLimitNames),
    ];
    this.#own = settings;
    this.current = settings;
    this.#unpublished = this.#names;
  }

  /** Each of this node's settings that is not in force, in words. */
  get overridden(): string[] {
    return this.#names
      .filter((name) => this.#own[name] !== this.current[name])
      .map((name) => `${name} is ${this.current[name]}, not ${this.#own[name]}`);
  }

  /** Call it once the node listens, so that one which cannot start changes nothing. */
  async start(timers: Timers, stop: AbortSignal): Promise<void> {
    await this.#refresh();
    stop.addEventListener(
      "abort",
      repeat(timers, refreshMs, () => this.#refresh()),
    );
  }

  async #refresh(): Promise<void> {
    const published = Object.fromEntries(this.#unpublished.map((name) => [name, this.current[name]]));
    // The health check already tells of a journal that is down.
    const stored = await this.#store.limits(published).catch(() => undefined);
    if (!stored) return;
    this.#unpublished = this.#names.filter((name) => stored[name] === undefined);
    for (const limit of this.#names) {
      const [from, to = from] = [this.current[limit], stored[limit]];
      if (to === from) continue;
      this.current = { ...this.current, [limit]: to };
      this.#log.warn({ limit, from, to }, "a node has started with another limit, which now holds here too");
    }
  }
}
