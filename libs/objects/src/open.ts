import { randomBytes, randomUUID } from "node:crypto";
import { OperatorError } from "#operator/messages";
import { newPrefixIn, parseObjectsAddress } from "./address.ts";
import { createFolder, FolderObjects } from "./folder.ts";
import { type ObjectPlace, type ObjectStore, ObjectsUnavailable, type Owner } from "./object-store.ts";

/** Opening changes nothing, and needs no closing: an idle connection keeps no process alive. */
export function openObjects(url: string): ObjectPlace {
  const address = parseObjectsAddress(url);
  if (address.kind === "file") return new FolderObjects(address.folder);
  // The SDK takes some 20 MiB, which no other installation should pay.
  const loaded = import("./s3.ts").then(({ S3Objects }) => new S3Objects(address));
  return {
    put: async (owner, name, bytes) => (await loaded).put(owner, name, bytes),
    get: async (...args) => (await loaded).get(...args),
    list: async (owner) => (await loaded).list(owner),
    folders: async (path) => (await loaded).folders(path),
    delete: async (...args) => (await loaded).delete(...args),
  };
}

/** No log has this kind. */
const prober: Owner = { kind: "probe", name: "probe" };

/** Makes each call that nodes make, and throws `ObjectsUnavailable` unless all do what they should. */
export async function probeObjects(objects: ObjectStore): Promise<void> {
  const [name, bytes] = [`0-${randomUUID()}`, randomBytes(64)];
  await objects.put(prober, name, bytes);
  const part = await objects.get(prober, name, { offset: 8, length: 16 });
  const isListed = (await objects.list(prober)).includes(name);
  await objects.delete(prober, [name]);
  if (!part?.equals(bytes.subarray(8, 24)))
    throw new ObjectsUnavailable("an object did not read back as it was written");
  if (!isListed) throw new ObjectsUnavailable("a new object was not listed");
  if (await objects.get(prober, name)) throw new ObjectsUnavailable("a deleted object could still be read");
}

export class ObjectsUnusable extends OperatorError {}

/** Makes a place for one journal's objects below `url`, checks that it works, and answers its URL for the marker. */
export async function createPrefix(url: string): Promise<string> {
  const address = parseObjectsAddress(newPrefixIn(url));
  try {
    if (address.kind === "file") await createFolder(address.folder);
    await probeObjects(openObjects(address.url));
    return address.url;
  } catch (cause) {
    throw new ObjectsUnusable(`cannot use the object store at ${url}: ${(cause as Error).message}`, {
      cause,
    });
  }
}
