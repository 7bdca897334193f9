import { memoryStore } from "#journal/embedded/memory-store";
import { type Entry, recordsOf } from "#journal/entry";
import { Declined, failedAppend } from "#journal/failures";
import { type AppendOutcome, JournalUnavailable } from "#journal/journal";
import type { Store } from "#journal/store";
import type { Faults } from "../world/faults.ts";
import { Host, type World } from "../world/world.ts";
import { Link } from "./link.ts";

const declined = new Declined("the journal could not be reached");
const unanswered = new JournalUnavailable("the journal did not answer");

/** The memory journal on a host of its own. A run has one log. */
export class SimulatedJournal {
  readonly host: Host;
  readonly link: Link;
  readonly store: ReturnType<typeof memoryStore>;
  /** Every record that was ever stored, whatever has been trimmed since. The first is at position 1. */
  readonly tape: string[] = [];
  /** Told of each entry's records as they are stored, and of the node that sent them. */
  onAppend: (records: string[], sender: Host) => void = () => {};
  #caller: Host;

  constructor(
    private readonly world: World,
    faults: Faults,
    hasBucket: boolean,
  ) {
    this.host = new Host(world, "journal");
    this.#caller = this.host;
    this.link = new Link(this.host, faults, "journal", { declined, unanswered });
    const installation = { id: "simulated", objects: hasBucket ? "s3://simulated" : undefined };
    const store = memoryStore({ now: () => this.host.wallClock(), installation });
    const append = store.journal.append.bind(store.journal);
    store.journal.append = async (log, expected, entry, options) => {
      const outcome = await append(log, expected, entry, options);
      if (outcome.kind !== "accepted") return outcome;
      this.tape.push(...recordsOf(entry));
      this.onAppend(recordsOf(entry), this.#caller);
      return outcome;
    };
    this.store = store;
  }

  /** The store as `node` sees it: every call, to it or to one of its parts, crosses a link that can fail. */
  from(node: Host): Store {
    const remote = <Part extends object>(part: Part): Part =>
      new Proxy(part, {
        get: (_, name: string) => {
          const member = Reflect.get(part, name);
          if (typeof member !== "function") return name === "installation" ? member : remote(member);
          return (...given: unknown[]) => {
            const result = this.#call(node, name, given, member.bind(part));
            return name === "append" ? result.catch(failedAppend) : result;
          };
        },
      });
    return remote(this.store);
  }

  #call(node: Host, method: string, given: unknown[], call: (...given: unknown[]) => unknown) {
    const where = `${node.name} ${method}`;
    return this.link.call(node, {
      where,
      run: async () => {
        this.#caller = node;
        const result = await call(...given);
        if (method === "append") this.#trace(where, given[2] as Entry, result as AppendOutcome);
        return result;
      },
      unheard: (result, wasLate) => {
        if (method === "append" && (result as AppendOutcome).kind === "accepted")
          this.world.count(wasLate ? "late append landed" : "acknowledgement lost", where);
        if (method === "commitCheckpoint" && result)
          this.world.count(wasLate ? "late commit landed" : "commit's acknowledgement lost", where);
      },
    });
  }

  #trace(where: string, { first, payload }: Entry, { kind }: AppendOutcome): void {
    this.world.trace?.(
      `${where} at ${first}: ${kind} ${kind === "accepted" ? `${payload}`.replaceAll("\n", " ") : ""}`,
    );
  }
}
