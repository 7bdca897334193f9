// `lakefront/client` as Node resolves it: the same names, with Node's runtime as the default.
import { Client, type ClientOptions } from "./board/client.ts";
import { nodeRuntime } from "./node-runtime.ts";
import { nodeSockets } from "./node-sockets.ts";
import { openRealm, type Realm, type RealmOptions } from "./transit/realm.ts";
import { sodiumSigner } from "./transit/sodium-signer.ts";

export { undiciTransport } from "./http/undici-transport.ts";
export * from "./index.ts";

/** Makes a client. Nothing is sent until its first call. */
export function connect(options: ClientOptions): Client {
  return new Client(options, nodeRuntime, nodeSockets);
}

/** Makes a client of one realm, which signs with libsodium. Nothing is sent until its first call. */
export function connectRealm(options: RealmOptions): Realm {
  return openRealm(options, { ...nodeRuntime, signerOf: sodiumSigner });
}
