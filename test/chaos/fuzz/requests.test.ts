import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { parseInput } from "#node/boards/input";
import { mutationContent } from "#protocol/board/content";
import { boardLimits } from "#protocol/board/limits";
import { pieceBytes } from "#protocol/large-json";
import { finish } from "#protocol/task";
import { decodeBase64 } from "#protocol/transit/blocks";
import { parseHint } from "#protocol/transit/hints";
import { parseCommandEnvelope, parseSignedQuery } from "#protocol/transit/parse";
import type { Random } from "../random.ts";
import { damage, digits, fuzz, garble, several, soup } from "./fuzz.ts";

const golden = JSON.parse(
  readFileSync(new URL("../../../docs/transit-vectors.json", import.meta.url), "utf8"),
);
const strays = [
  null,
  true,
  0,
  1,
  -1,
  1.5,
  2 ** 53 - 1,
  "",
  "00",
  "a\0",
  "é",
  "0".repeat(64),
  [],
  [1],
  {},
  { pid: 1 },
];
const strayNames = ["x", "", "__proto__", "constructor", "fence", "nonce", "id"];

const isContainer = (value: unknown): value is object => typeof value === "object" && value !== null;

/** Replaces, removes or adds one member somewhere inside. */
function mutate(random: Random, value: unknown): unknown {
  if (!isContainer(value) || random.chance(0.05)) return random.pick(strays);
  const members = Object.entries(value);
  const at = random.whole(0, members.length - 1);
  const roll = random.next();
  if (members.length === 0 || roll < 0.08) members.push([random.pick(strayNames), random.pick(strays)]);
  else if (roll < 0.16) members.splice(at, 1);
  else {
    const deeper = members.findIndex(([, member]) => isContainer(member));
    const member = members[deeper >= 0 && random.chance(0.6) ? deeper : at];
    member[1] = mutate(random, member[1]);
  }
  return Array.isArray(value) ? members.map(([, member]) => member) : Object.fromEntries(members);
}

/** The same value in other bytes: members in reverse, spaces, and letters as escapes. */
function respell(value: unknown): string {
  if (Array.isArray(value)) return `[ ${value.map(respell).join(" ,")}]`;
  if (!isContainer(value)) return JSON.stringify(value);
  const members = Object.entries(value).toReversed();
  return `{${members.map(([name, member]) => `${JSON.stringify(name).replaceAll("e", "\\u0065")}:\n${respell(member)}`)}}`;
}

/** Defaults may be added, but nothing that was sent may be dropped or changed. */
function assertKept(sent: unknown, read: unknown): void {
  if (!isContainer(sent)) {
    assert.equal(read, sent);
    return;
  }
  assert.ok(isContainer(read) && Array.isArray(read) === Array.isArray(sent));
  if (Array.isArray(sent)) assert.equal((read as unknown[]).length, sent.length);
  for (const [name, member] of Object.entries(sent)) {
    assert.ok(Object.hasOwn(read, name), `${name} was dropped`);
    assertKept(member, read[name]);
  }
}

for (const [field, vectors, parse] of [
  ["request", golden.requests, parseCommandEnvelope],
  ["query", golden.queries, parseSignedQuery],
] as const) {
  const messages = Object.values(vectors).flatMap(({ message, canonical }) => [
    message,
    JSON.parse(canonical),
  ]);
  const envelope = (text: string) => `{"${field}":${text},"signature":"${"ab".repeat(64)}"}`;

  fuzz(`a Transit ${field} is refused, or signed whole in a form that no spelling changes`, {
    cases: 3000,
    draw(random) {
      const message = random.pick(messages);
      if (random.chance(0.3)) return damage(random, Buffer.from(envelope(JSON.stringify(message))));
      return Buffer.from(envelope(JSON.stringify(mutate(random, message))));
    },
    check(body) {
      const parsed = parse(body);
      if (!parsed.ok) return parsed.problem ? parsed.err : assert.fail("the refusal names no cause");
      const sent = JSON.parse(body.toString())[field];
      assertKept(sent, JSON.parse(parsed.text));
      for (const text of [parsed.text, respell(sent)]) assert.equal(parse(envelope(text)).text, parsed.text);
      return "accepted";
    },
    meets: ["accepted", "MalformedRequest", "UnsupportedVersion", "UnsupportedDefinition"],
  });
}

const rows = [{ id: "a", n: 1, tags: [{ b: null }] }];
const update = { entity: "e", rows, expect: { a: 1 }, increment: { a: { n: 2 } } };
const mutations = Object.entries({
  "mutate.insert": { rows, onConflict: "replace", idempotencyKey: "k", meta: { by: "x" } },
  "mutate.update": { ...update, cursor: { source: "s", position: 2, previous: 1 } },
  "mutate.delete": { ids: ["a", "b"], expect: { a: 1 } },
  "mutate.batch": {
    steps: [
      { kind: "update", ...update },
      { kind: "check", exists: ["a"] },
    ],
  },
  "schema.change": {
    steps: [
      { kind: "declare", columns: { n: "number" } },
      { kind: "dropColumn", column: "n" },
    ],
  },
});

fuzz("a board mutation is refused, or read whole with a digest that no spelling changes", {
  cases: 3000,
  draw(random) {
    const [procedure, input] = random.pick(mutations);
    return { procedure: procedure as "mutate.insert", sent: mutate(random, input) };
  },
  check({ procedure, sent }) {
    const read = (text: string) => finish(parseInput(procedure, Buffer.from(text), boardLimits, () => {}));
    const [plain, respelled] = [
      read(JSON.stringify(sent)),
      read(respell(sent).replace(/^./, `$&${" ".repeat(pieceBytes)}`)),
    ];
    assert.equal(respelled.status, plain.status);
    if ("error" in plain) return plain.error._tag;
    assertKept(sent, plain.input);
    const content = finish(mutationContent({ procedure, input: plain.input }));
    assert.equal(finish(mutationContent({ procedure, input: respelled.input })), content);
    const { idempotencyKey: _key, cursor: _cursor, ...digested } = sent as Record<string, unknown>;
    assertKept(digested, JSON.parse(content.slice(procedure.length)));
    return "accepted";
  },
  meets: ["accepted", "InvalidInput"],
});

function isCanonicalIn(text: string | undefined, low: number, high: number): boolean {
  const value = Number(text);
  return Number.isInteger(value) && String(value) === text && value >= low && value <= high;
}

fuzz("a hint is taken exactly when it is one header in the spec's form", {
  cases: 5000,
  draw(random) {
    const noise = [..."0:- +.e,\n\t٣", "0x", "snapshot"];
    const rough = (text: string) => (random.chance(0.4) ? garble(random, text, noise) : text);
    const position = () => random.pick([digits(random, 18), `${2n ** 53n + BigInt(random.whole(-2, 1))}`]);
    const wait = () => rough(`${position()}:${random.pick([digits(random, 4), "1000", "1001"])}`);
    return {
      waits: several(random, 2, wait),
      controls: random.chance(0.3) ? several(random, 2, () => rough("snapshot")) : [],
    };
  },
  check({ waits, controls }) {
    const [position, ms, ...rest] = waits[0]?.split(":") ?? [];
    const isWait = rest.length === 0 && isCanonicalIn(position, 0, 2 ** 53 - 1) && isCanonicalIn(ms, 1, 1000);
    const expected = {
      "0 0": { class: "ordinary" },
      "1 0": isWait ? { class: "wait", position: Number(position), ms: Number(ms) } : undefined,
      "0 1": controls[0] === "snapshot" ? { class: "control" } : undefined,
    }[`${waits.length} ${controls.length}`];
    assert.deepEqual(parseHint(waits, controls), expected);
    return expected?.class ?? "refused";
  },
  meets: ["ordinary", "wait", "control", "refused"],
});

fuzz("base64 is decoded exactly when Node's own encoder would write it so", {
  cases: 4000,
  draw(random) {
    const pieces = [..."AQgwB/+-_= \n\té"];
    const text = Buffer.from(random.bytes(random.whole(0, 7))).toString("base64");
    return random.pick([text, garble(random, text, pieces), soup(random, pieces, 8)]);
  },
  check(text) {
    const bytes = Buffer.from(text, "base64");
    const isCanonical = bytes.toString("base64") === text;
    assert.deepEqual(decodeBase64(text), isCanonical ? new Uint8Array(bytes) : undefined);
    return isCanonical ? "decoded" : "refused";
  },
  meets: ["decoded", "refused"],
});
