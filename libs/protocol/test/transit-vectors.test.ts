import { createHash, createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";
import sodium from "sodium-native";
import { describe, expect, test } from "vitest";
import { portableCryptography } from "#client/transit/signer";
import { sodiumSigner } from "#client/transit/sodium-signer";
import { fingerprints, isUnion, schema } from "../../../scripts/transit-shapes.ts";
import { blockDigest, encodeBase64 } from "../src/transit/blocks.ts";
import { buildQuery, buildRequest, queryDigest, requestDigest } from "../src/transit/canonical.ts";
import { definition } from "../src/transit/envelopes.ts";
import { parseCommandEnvelope, parseSignedQuery } from "../src/transit/parse.ts";

const golden = JSON.parse(
  readFileSync(new URL("../../../docs/transit-vectors.json", import.meta.url), "utf8"),
);
const bytes = (hex: string) => Buffer.from(hex, "hex");
const hexOf = (data: Uint8Array) => Buffer.from(data).toString("hex");
const nameOf = (shape) => shape.$ref?.replace("#/$defs/", "");

/** The manual's rule for the canonical form, from the schema alone. It notes each union tag that it meets. */
function fill(shape, value, tags = new Set()) {
  if (value === null) return null;
  const name = nameOf(shape);
  if (name && isUnion(schema.$defs[name])) tags.add(`${name}.${Object.keys(value)}`);
  if (name) return fill(schema.$defs[name], value, tags);
  if (shape.anyOf) return fill(shape.anyOf[0], value, tags);
  if (shape.items) return value.map((item) => fill(shape.items, item, tags));
  if (!shape.properties) return value;
  const fields = Object.entries(shape.properties).filter(([field]) => !isUnion(shape) || field in value);
  return Object.fromEntries(
    fields.map(([field, inner]) => [field, fill(inner, field in value ? value[field] : inner.default, tags)]),
  );
}

/** Every `Union.tag` that can occur in a message. */
function tagsUnder(shape, tags = new Set()) {
  const name = nameOf(shape);
  if (name && isUnion(schema.$defs[name])) {
    for (const tag of Object.keys(schema.$defs[name].properties)) tags.add(`${name}.${tag}`);
  }
  const inner = [
    schema.$defs[name],
    shape.items,
    ...(shape.anyOf ?? []),
    ...Object.values(shape.properties ?? {}),
  ];
  for (const part of inner) if (part) tagsUnder(part, tags);
  return tags;
}

const families = [
  {
    table: "requests",
    shape: schema.$defs.Request,
    domain: "transit.request.v1\0",
    build: (message) => buildRequest(message, message.command),
    parse: (request, signature) => parseCommandEnvelope(JSON.stringify({ signature, request }, null, 1)),
    digestOf: requestDigest,
    otherDigestOf: queryDigest,
  },
  {
    table: "queries",
    shape: schema.$defs.Query,
    domain: "transit.query.v1\0",
    build: (message) => buildQuery(message, message.kind),
    parse: (query, signature) => parseSignedQuery(JSON.stringify({ signature, query }, null, 1)),
    digestOf: queryDigest,
    otherDigestOf: requestDigest,
  },
];

function reversed(value) {
  if (Array.isArray(value)) return value.map(reversed);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .map(([key, inner]) => [key, reversed(inner)])
      .reverse(),
  );
}

describe.each(families)(
  "the vectors of $table",
  ({ table, shape, domain, build, parse, digestOf, otherDigestOf }) => {
    const vectors = Object.entries(golden[table]);

    test("are what the builder, the parser and the schema each make of the message", () => {
      for (const [name, { message, canonical, signature }] of vectors) {
        expect(build(message).text, name).toBe(canonical);
        expect(parse(reversed(message), signature).text, name).toBe(canonical);
        expect(parse(JSON.parse(canonical), signature).text, name).toBe(canonical);
        expect(JSON.stringify(fill(shape, message)), name).toBe(canonical);
      }
    });

    test("have the signatures that noble and libsodium make and OpenSSL accepts, under this domain alone", () => {
      const signers = [portableCryptography.signerOf, sodiumSigner].map((of) => of(bytes(golden.secret_key)));
      const x = bytes(golden.public_key).toString("base64url");
      const openssl = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x }, format: "jwk" });
      expect(signers.map(({ publicKey }) => publicKey)).toEqual([golden.public_key, golden.public_key]);
      for (const [name, { canonical, digest, signature }] of vectors) {
        expect(
          createHash("sha256")
            .update(domain + canonical)
            .digest("hex"),
          name,
        ).toBe(digest);
        expect(hexOf(digestOf(canonical)), name).toBe(digest);
        for (const signer of signers) expect(signer.sign(bytes(digest)), name).toBe(signature);
        expect(verify(null, bytes(digest), openssl, bytes(signature)), name).toBe(true);
        const crossed = Buffer.from(otherDigestOf(canonical));
        expect(sodium.crypto_sign_verify_detached(bytes(signature), crossed, bytes(golden.public_key))).toBe(
          false,
        );
      }
    });

    test("use every tag of every union", () => {
      const used = new Set();
      for (const [, { message }] of vectors) fill(shape, message, used);
      // An item of a batch has the shape of the command with its tag, which a test of the schema holds.
      const lacking = [...tagsUnder(shape)].filter(
        (tag) => !used.has(tag.replace(/^Operation\./, "Command.")),
      );
      expect(used.size).toBeGreaterThan(30);
      expect(lacking, "add these to scripts/transit-examples.ts, and run `npm run docs:vectors`").toEqual([]);
    });
  },
);

test("the blocks' digests are the vectors'", () => {
  expect(golden.blocks["00ff80"].digest).toBe(
    "bfe1ba4ab1f4f755de79b2375ea09a59c7bab2689b46b10745b8ec05729ec761",
  );
  for (const [hex, { digest, base64 }] of Object.entries(golden.blocks)) {
    expect([blockDigest(bytes(hex)), encodeBase64(bytes(hex))]).toEqual([digest, base64]);
  }
});

test("no released shape has changed, and every shape is on record", () => {
  expect(definition).toBe(golden.definition);
  expect(fingerprints(schema)).toEqual(golden.shapes);
});

test("a new field, default, bound or order changes a fingerprint, and a new tag changes none", () => {
  const before = fingerprints(schema);
  const changedBy = (edit) => {
    const copy = structuredClone(schema);
    edit(copy.$defs);
    const after = fingerprints(copy);
    return Object.keys(before).filter((name) => after[name] !== before[name]);
  };
  expect(changedBy(({ Command }) => (Command.properties.send.properties.urgent = {}))).toEqual([
    "Command.send",
  ]);
  expect(changedBy(({ Turn }) => (Turn.properties.retire.default = true))).toEqual(["Turn"]);
  expect(changedBy(({ Key }) => Key.maxLength--)).toEqual(["Key"]);
  expect(changedBy(({ Share }) => (Share.properties = reversed(Share.properties)))).toEqual(["Share"]);
  expect(changedBy(({ Command }) => (Command.properties.dance = {}))).toEqual([]);
});
