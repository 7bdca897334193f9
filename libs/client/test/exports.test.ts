import { expect, test } from "vitest";
import * as portable from "../src/index.ts";
import * as node from "../src/node.ts";

test("the public names are exactly these, since a released one cannot be taken back", () => {
  const names = [
    ...[
      "connect",
      "defineSchema",
      "ReadError",
      "fetchTransport",
      "connectRealm",
      "RealmError",
      "generateKey",
    ],
    ...["indexedDbStorage", "memoryStorage", "defineStorage"],
    ...["action", "allActions", "resourceAction", "allResourceActions"],
    ...["encodeValue", "decodeValue", "ValueError", "everyItem"],
  ];
  expect(new Set(Object.keys(portable))).toEqual(new Set(names));
  expect(new Set(Object.keys(node))).toEqual(new Set([...names, "undiciTransport"]));

  const realm = node.connectRealm({
    url: "http://127.0.0.1:1",
    realm: "r",
    key: node.generateKey().secretKey,
  });
  expect(
    new Set([...Object.keys(realm), ...Object.getOwnPropertyNames(Object.getPrototypeOf(realm))]),
  ).toEqual(
    new Set([
      ...["constructor", "name", "principal", "policy", "process", "resource", "snapshot", "session", "time"],
      ...["command", "operate", "settle", "recover", "outcome", "query", "inspect", "authorization"],
      ...["workflow", "runs", "schedule"],
    ]),
  );
});
