import { inspect } from "node:util";
import { expect, test } from "vitest";
import { Random } from "../random.ts";

const firstSeed = Number(process.env.LAKEFRONT_FUZZ_FROM ?? 1);
const rounds = Number(process.env.LAKEFRONT_FUZZ_ROUNDS ?? 1);

interface Target<Input> {
  /** In one round. */
  cases: number;
  draw(random: Random): Input;
  /** Throws if the parser is wrong, and otherwise names the kind of case that this was. */
  check(input: Input): string | Promise<string>;
  /** Kinds that must all occur, or `draw` has stopped reaching the parser. */
  meets: string[];
}

/** A round is one seed. `npm test` runs the first. */
export function fuzz<Input>(name: string, { cases, draw, check, meets }: Target<Input>): void {
  test(name, { timeout: rounds * 120_000 }, async () => {
    const met = new Set<string>();
    for (let seed = firstSeed; seed < firstSeed + rounds; seed++) {
      const random = new Random(seed);
      for (let left = cases; left > 0; left--) {
        const input = draw(random);
        try {
          met.add(await check(input));
        } catch (cause) {
          const shown = inspect(input, { depth: 8, breakLength: Number.POSITIVE_INFINITY });
          throw new Error(`${shown}\nReplay it: npm run fuzz -- --from ${seed} --rounds 1`, { cause });
        }
      }
      // The runner reports progress only when it gets a turn.
      await new Promise(setImmediate);
    }
    expect([...met].sort()).toEqual(meets.toSorted());
  });
}

export function several<Item>(random: Random, countMax: number, draw: () => Item): Item[] {
  return Array.from({ length: random.whole(0, countMax) }, draw);
}

/** Pieces in any order. */
export function soup(random: Random, pieces: readonly string[], countMax: number): string {
  return several(random, countMax, () => random.pick(pieces)).join("");
}

export function digits(random: Random, countMax: number): string {
  return random.whole(0, 9) + soup(random, random.pick([[..."0123456789"], ["0", "0", "9"]]), countMax - 1);
}

/** Replaces a short stretch, which may be empty, with a piece or with nothing. */
export function garble(random: Random, text: string, pieces: readonly string[]): string {
  const at = random.whole(0, text.length);
  return text.slice(0, at) + soup(random, pieces, 1) + text.slice(at + random.pick([0, 1, 1, 2, 8]));
}

/** Flips a bit, cuts the end off, or adds or removes a byte. */
export function damage(random: Random, bytes: Buffer): Buffer {
  const at = random.whole(0, bytes.length - 1);
  const [before, after] = [bytes.subarray(0, at), bytes.subarray(at + 1)];
  const flipped = bytes[at] ^ (1 << random.whole(0, 7));
  const middle = random.pick([[flipped], [flipped], [], [random.pick([0, 10, 32, 48, 255]), bytes[at]]]);
  return Buffer.concat(random.chance(0.1) ? [before] : [before, Buffer.from(middle), after]);
}

/** Cuts bytes into chunks, as a socket may. */
export function chunked(random: Random, bytes: Buffer): Buffer[] {
  const chunks: Buffer[] = [];
  const sizeMax = random.pick([1, 3, 20, 500]);
  for (let at = 0; at < bytes.length; at += chunks[chunks.length - 1].length) {
    chunks.push(bytes.subarray(at, at + random.whole(1, sizeMax)));
  }
  return chunks;
}
