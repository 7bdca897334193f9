import { memoryStore } from "#journal/embedded/memory-store";
import { type ObjectStore, ObjectsUnavailable } from "#objects/object-store";
import type { Faults } from "../world/faults.ts";
import { Host, type World } from "../world/world.ts";
import { Link } from "./link.ts";

const declined = new ObjectsUnavailable("the bucket could not be reached");
const unanswered = new ObjectsUnavailable("the bucket did not answer");

/** An object store on a host of its own. */
export class SimulatedBucket {
  readonly link: Link;
  readonly objects: ObjectStore = memoryStore().objects;

  constructor(
    private readonly world: World,
    private readonly faults: Faults,
  ) {
    this.link = new Link(new Host(world, "bucket"), faults, "objects", { declined, unanswered });
  }

  from(node: Host): ObjectStore {
    const { objects, world } = this;
    const call = <Result>(method: string, run: (where: string) => Promise<Result>) => {
      const where = `${node.name} ${method}`;
      const unheard = (_: Result, wasLate: boolean) => {
        if (wasLate && (method === "put" || method === "delete")) world.count(`late ${method} landed`, where);
      };
      return this.link.call(node, {
        where,
        lateBoost: method === "delete" ? 12 : 1,
        run: () => run(where),
        unheard,
      });
    };
    return {
      put: (owner, name, bytes) =>
        call("put", (where) =>
          objects.put(owner, name, this.#carry(bytes, "object damaged going in", where)),
        ),
      get: (owner, name, range) =>
        call("get", async (where) => {
          const bytes = await objects.get(owner, name, range);
          return bytes && this.#carry(bytes, "object damaged coming out", where);
        }),
      list: (owner) => call("list", () => objects.list(owner)),
      delete: (owner, names) => call("delete", () => objects.delete(owner, names)),
    };
  }

  /** A copy, which the fault cuts short or flips a bit of. */
  #carry(bytes: Buffer, fault: "object damaged going in" | "object damaged coming out", where: string) {
    const { random } = this.world;
    const copy = Buffer.from(bytes);
    if (!this.faults.strikes(fault, where)) return copy;
    const at = random.whole(0, copy.length - 1);
    if (random.chance(0.2)) return copy.subarray(0, at);
    copy[at] ^= 1 << random.whole(0, 7);
    return copy;
  }
}
