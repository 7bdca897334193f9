// Adds the vectors and fingerprints that the file lacks. It never changes one that is there: those are released.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { bytesToHex } from "@noble/hashes/utils.js";
import { portableCryptography } from "#client/transit/signer";
import { describeBlock, encodeBase64 } from "#protocol/transit/blocks";
import {
  buildQuery,
  buildRequest,
  type Canonical,
  type Invalid,
  queryDigest,
  requestDigest,
} from "#protocol/transit/canonical";
import { definition, version } from "#protocol/transit/envelopes";
import { exampleBlocks, exampleCommands, exampleQueries } from "./transit-examples.ts";
import { fingerprints, schema } from "./transit-shapes.ts";

const path = new URL("../docs/transit-vectors.json", import.meta.url);
const secretKey = Uint8Array.from({ length: 32 }, (_, index) => index);
const signer = portableCryptography.signerOf(secretKey);
const from = { version, definition, realm: "shop", principal: 0 };

function vector(
  message: object,
  built: Canonical<unknown> | Invalid,
  digestOf: (text: string) => Uint8Array,
): object {
  if (!built.ok) throw new Error(`${JSON.stringify(message)} is invalid: ${built.problem}`);
  const digest = digestOf(built.text);
  return { message, canonical: built.text, digest: bytesToHex(digest), signature: signer.sign(digest) };
}

function each<Example>(examples: Record<string, Example>, make: (example: Example) => object): object {
  return Object.fromEntries(Object.entries(examples).map(([name, example]) => [name, make(example)]));
}

const signing = { ...from, sequence: 1 };
const tables = {
  requests: each(exampleCommands, (command) =>
    vector({ ...signing, command }, buildRequest(signing, command), requestDigest),
  ),
  queries: each(exampleQueries, (kind) => vector({ ...from, kind }, buildQuery(from, kind), queryDigest)),
  blocks: Object.fromEntries(
    exampleBlocks.map((bytes) => [
      bytesToHex(bytes),
      { ...describeBlock(bytes), base64: encodeBase64(bytes) },
    ]),
  ),
  shapes: fingerprints(schema),
};

const released = existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {};
const header = { version, definition, secret_key: bytesToHex(secretKey), public_key: signer.publicKey };
const line = (name: string, value: unknown): string => `${JSON.stringify(name)}: ${JSON.stringify(value)}`;
const members = [
  ...Object.entries(header).map(([name, value]) => line(name, released[name] ?? value)),
  ...Object.entries(tables).map(([table, fresh]) => {
    const rows = Object.entries({ ...fresh, ...released[table] }).map(([name, row]) => line(name, row));
    return `"${table}": {\n    ${rows.join(",\n    ")}\n  }`;
  }),
];
writeFileSync(path, `{\n  ${members.join(",\n  ")}\n}\n`);
