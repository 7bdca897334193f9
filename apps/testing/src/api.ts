// The types of `lakefront/testing`. They stand apart from its code, so that the package declares nothing of the node.
import type { Client } from "#client/board/client";
import type { Runtime } from "#client/runtime";
import type { Realm } from "#client/transit/realm";
import type { JsonObject } from "#protocol/json";

export interface TestClusterOptions {
  /** The time at which its clock starts, in epoch milliseconds. By default, the present. */
  now?: number | undefined;
}

export interface TestCluster {
  readonly client: Client;
  /** Spread it into the options of `connect` or `connectRealm`. Its URL leads nowhere without its runtime. */
  readonly connection: { url: string; runtime: Runtime };
  /** A client whose token has the verb `user` on every board, so that policies apply to it. */
  user(subject: string, claims?: JsonObject): Client;
  /** That token, for `connect({ ...cluster.connection, token })`. Only a test cluster takes it. */
  token(subject: string, claims?: JsonObject): string;
  /** The root of a realm, which is created at the first call and allows timers. The default name is `test`. */
  realm(name?: string): Promise<Realm>;
  /** In epoch milliseconds. The clock also runs by itself. */
  now(): number;
  /** Moves the clock on. It stops at each timer that comes due, and lets the workers do all that follows from it. */
  advance(ms: number): Promise<void>;
  /** Moves the clock on in one step, as after an outage, and then lets the workers catch up. */
  jump(ms: number): Promise<void>;
  /** Resolves when no timer is due and the workers have nothing to do. */
  idle(): Promise<void>;
  /** Stop workers and bridges first. */
  close(): Promise<void>;
}

/** Starts a real node in this process, with its journal in memory. It opens no port and writes no file. */
export declare function createTestCluster(options?: TestClusterOptions): Promise<TestCluster>;
