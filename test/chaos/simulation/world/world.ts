import { Random } from "../../random.ts";

interface Event {
  at: number;
  /** Earlier than `at` if a freeze has put it off. Bytes on one connection must not overtake each other then. */
  due: number;
  order: number;
  host: Host;
  action: (() => void) | undefined;
}

const epochMs = 1_800_000_000_000;
/** Dozens of times what a run takes. One that gets here is going round in circles. */
const eventsMax = 300_000;

let running: Host | undefined;

/** Hosts reach each other only through events, so all the code that an event sets off is its host's. */
export function runningHost(): Host {
  if (!running) throw new Error("this needs a simulation, and none is running");
  return running;
}

/** One life of one process. A restart is a new host. */
export class Host {
  alive = true;
  frozenUntil = 0;
  clockSkewMs = 0;

  constructor(
    readonly world: World,
    readonly name: string,
  ) {}

  wallClock(): number {
    return Math.floor(epochMs + this.world.now + this.clockSkewMs);
  }

  after(ms: number, action: () => void): () => void {
    return this.at(this.world.now + Math.max(ms, 0), action);
  }

  at(time: number, action: () => void): () => void {
    const event = this.world.schedule(this, time, action);
    return () => {
      event.action = undefined;
    };
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, resolve));
  }
}

/** Time, chance and the order of events. */
export class World {
  now = 0;
  events = 0;
  readonly random: Random;
  /** How often each notable thing happened. */
  readonly counts: Record<string, number> = {};
  /** Told of every message, journal call and fault, if set. */
  trace: ((line: string) => void) | undefined;
  /** Told of what an event threw, which would have ended a real process. */
  onThrow: (error: unknown) => void = () => {};
  readonly #heap: Event[] = [];
  #scheduled = 0;
  #ids = 0;

  constructor(seed: number) {
    this.random = new Random(seed);
  }

  count(what: string, detail = ""): void {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
    this.trace?.(`* ${what} ${detail}`);
  }

  uniqueId(): string {
    return `id${++this.#ids}`;
  }

  schedule(host: Host, at: number, action: () => void): Event {
    return this.#push({ at, due: at, order: this.#scheduled++, host, action });
  }

  #push(event: Event): Event {
    const heap = this.#heap;
    let index = heap.length;
    for (; index > 0 && precedes(event, heap[(index - 1) >> 1]); index = (index - 1) >> 1) {
      heap[index] = heap[(index - 1) >> 1];
    }
    heap[index] = event;
    return event;
  }

  /** Runs events until `isOver`. Answers false if they ran out first, or went on without end. */
  run(isOver: () => boolean): Promise<boolean> {
    return new Promise((resolve) => {
      // A tick that a microtask asks for runs once every promise has moved as far as it can.
      const whenIdle = () => process.nextTick(step);
      const step = () => {
        const event = isOver() || this.events >= eventsMax ? undefined : this.#nextDue();
        running = event?.host;
        if (!event) return resolve(isOver());
        this.events++;
        try {
          event.action?.();
        } catch (error) {
          this.onThrow(error);
        }
        void settled.then(whenIdle);
      };
      step();
    });
  }

  #nextDue(): Event | undefined {
    for (let event = this.#pop(); event; event = this.#pop()) {
      const { host, action, at } = event;
      if (!action || !host.alive) continue;
      this.now = at;
      if (at >= host.frozenUntil) return event;
      event.at = host.frozenUntil;
      this.#push(event);
    }
    return undefined;
  }

  #pop(): Event | undefined {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    if (!last || last === first) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && precedes(heap[child + 1], heap[child])) child++;
      if (precedes(last, heap[child])) break;
      heap[index] = heap[child];
      index = child;
    }
    heap[index] = last;
    return first;
  }
}

const settled = Promise.resolve();

function precedes(a: Event, b: Event): boolean {
  return (a.at - b.at || a.due - b.due || a.order - b.order) < 0;
}
