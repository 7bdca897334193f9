import { expect, test } from "vitest";
import { parseAddress } from "../src/address.ts";

test.each([
  ["file:data/journal", { kind: "file", folder: "data/journal" }],
  ["file:///var/my data", { kind: "file", folder: "/var/my data" }],
  ["redis://db", { kind: "single", tls: false, endpoints: [{ host: "db", port: 6379 }], db: 0 }],
  [
    "rediss://me:p%40%2Fss@[::1]:7000/3",
    {
      tls: true,
      endpoints: [{ host: "::1", port: 7000 }],
      username: "me",
      password: "p@/ss",
      db: 3,
      shown: "rediss://[::1]:7000/3",
    },
  ],
  [
    "redis+sentinel://:secret@a,b:5000/main/2?sentinelPassword=secret2",
    {
      endpoints: [
        { host: "a", port: 26379 },
        { host: "b", port: 5000 },
      ],
      password: "secret",
      db: 2,
      sentinel: { name: "main", sentinelPassword: "secret2" },
      shown: "redis+sentinel://a,b:5000/main/2",
    },
  ],
  ["rediss+cluster://a:1,b:2", { kind: "cluster", tls: true, endpoints: [{ port: 1 }, { port: 2 }] }],
  [
    "postgres://me:p%40ss@a,[::1]:6432/my%20db",
    {
      kind: "postgres",
      tls: false,
      endpoints: [
        { host: "a", port: 5432 },
        { host: "::1", port: 6432 },
      ],
      username: "me",
      password: "p@ss",
      database: "my db",
      schema: "lakefront",
      shown: "postgres://a,[::1]:6432/my%20db",
    },
  ],
  [
    "postgresql://a/app?sslmode=require&schema=b_2",
    { tls: true, schema: "b_2", shown: "postgresql://a/app?schema=b_2" },
  ],
])("%s is understood", (url, address) => {
  expect(parseAddress(url)).toMatchObject(address);
});

test.each([
  "",
  "file:",
  "./secret",
  "http://:secret@db",
  "redis://",
  "redis://:secret@",
  "redis://:secret@a,b",
  "redis://:secret@db:99999",
  "redis://:secret@db/zero",
  "redis://:secret%@db",
  "redis://db?password=secret",
  "redis://me:secret/x@db",
  "redis+sentinel://me:1/secret@db",
  "redis+sentinel://:secret@a",
  "redis+sentinel://a/main?password=secret",
  "redis+cluster://:secret@a,",
  "redis+cluster://:secret@a/1",
  "postgres://me:secret@a",
  "postgres://me:secret@a,/app",
  "postgres://me:secret/x@a/app",
  "postgres://a/app?password=secret",
  "postgres://me:secret@a/app?sslmode=prefer",
  "postgres://me:secret@a/app?schema=a%22b",
])("%j is refused with the right form, and is not quoted", (url) => {
  expect(() => parseAddress(url)).toThrow(/^--journal must be (?!.*secret)/);
});
