import { type Host, runningHost } from "./world.ts";

// The product is bundled with this file in place of `node:timers/promises`.

function pause(ms = 0): Promise<void> {
  return runningHost().sleep(ms);
}

export { pause as setImmediate, pause as setTimeout };

class Timer {
  readonly #host: Host = runningHost();
  cancel = () => {};

  constructor(
    private readonly action: () => void,
    private readonly ms: number,
    private readonly repeats: boolean,
  ) {
    this.refresh();
  }

  refresh(): this {
    this.cancel();
    this.cancel = this.#host.after(this.ms, () => {
      if (this.repeats) this.refresh();
      this.action();
    });
    return this;
  }

  ref(): this {
    return this;
  }

  unref(): this {
    return this;
  }
}

/** Gives each host's code that host's timers and clocks, until the returned function is called. */
export function simulateTime(): () => void {
  const clear = (timer?: Timer) => timer?.cancel();
  const replacements: [object, object][] = [
    [Date, { now: () => runningHost().wallClock() }],
    [performance, { now: () => runningHost().world.now }],
    [Math, { random: () => runningHost().world.random.next() }],
    [
      globalThis,
      {
        setTimeout: (action: () => void, ms = 1) => new Timer(action, Math.max(ms, 1), false),
        setInterval: (action: () => void, ms = 1) => new Timer(action, Math.max(ms, 1), true),
        setImmediate: (action: () => void) => new Timer(action, 0, false),
        clearTimeout: clear,
        clearInterval: clear,
        clearImmediate: clear,
      },
    ],
  ];
  const restorers = replacements.map(([owner, simulated]) => {
    const real = Object.fromEntries(Object.keys(simulated).map((name) => [name, Reflect.get(owner, name)]));
    Object.assign(owner, simulated);
    return () => Object.assign(owner, real);
  });
  return () => {
    for (const restore of restorers) restore();
  };
}
