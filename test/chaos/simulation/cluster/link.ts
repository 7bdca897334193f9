import { type Faults, lateMsMax } from "../world/faults.ts";
import type { Host } from "../world/world.ts";

/** Until when a node cannot reach a server, and whether its calls still arrive. */
export interface Partition {
  until: number;
  callsArrive: boolean;
}

interface Call<Result> {
  where: string;
  /** Multiplies the chance that it arrives late. */
  lateBoost?: number;
  run(): Promise<Result>;
  /** Told of a result that the caller will never get. */
  unheard?(result: Result, wasLate: boolean): void;
}

/** The way from every node to the journal, or to the object store. */
export class Link {
  /** By the node's name. */
  readonly partitions = new Map<string, Partition>();

  constructor(
    private readonly server: Host,
    private readonly faults: Faults,
    private readonly name: "journal" | "objects",
    /** What a call throws if it certainly did nothing, and if it may have. */
    private readonly errors: { declined: Error; unanswered: Error },
  ) {}

  call<Result>(node: Host, { where, lateBoost, run, unheard }: Call<Result>): Promise<Result> {
    const { faults, name, errors } = this;
    const { now, random } = node.world;
    const partition = this.partitions.get(node.name);
    const cutOff = partition !== undefined && now < partition.until;

    return new Promise((resolve, reject) => {
      const giveUp = () => node.after(random.scale(1, 100), () => reject(errors.unanswered));
      const arrive = (afterMs: number, answer: (result: Result) => void) =>
        this.server.after(afterMs, async () => answer(await run()));

      if ((cutOff && !partition.callsArrive) || faults.strikes(`${name} call refused`, where)) {
        node.after(faults.travelMs(), () => reject(errors.declined));
      } else if (faults.strikes(`${name} call lost`, where)) {
        giveUp();
      } else if (faults.strikes(`${name} call late`, where, lateBoost)) {
        giveUp();
        arrive(random.scale(3, lateMsMax), (result) => unheard?.(result, true));
      } else if (cutOff || faults.strikes(`${name} reply lost`, where)) {
        giveUp();
        arrive(faults.travelMs(), (result) => unheard?.(result, false));
      } else {
        const ms = faults.travelMs(`${name} call slow`, where);
        const outward = random.next() * ms;
        arrive(outward, (result) => node.after(ms - outward, () => resolve(result)));
      }
    });
  }
}
