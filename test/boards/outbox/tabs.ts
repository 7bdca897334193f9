// Outboxes that share a storage, as a browser's tabs do, on a real node whose clock a test can move.
import { join } from "node:path";
import { afterAll, onTestFinished } from "vitest";
import {
  type ClientOptions,
  connect,
  type Delivery,
  type HttpRequest,
  type Live,
  type LiveResult,
  memoryStorage,
  type OutboxStorage,
  type Queued,
  type Row,
  type Schema,
  type Transport,
} from "#client/node";
import { until } from "#harness/until";

const { createTestCluster } = await import(join(process.env.LAKEFRONT_TEST_DIST as string, "testing.js"));
export const cluster = await createTestCluster();
afterAll(() => cluster.close());

export const lost: Delivery = { kind: "lost", cause: "the test lost it" };
export const isWrite = ({ path }: HttpRequest) => path.startsWith("/rpc/mutate.");
export type Route = (request: HttpRequest, deliver: () => Promise<Delivery>) => Delivery | Promise<Delivery>;

/** Carries calls as `route` says. Streams always get through. */
export class Network implements Transport {
  route: Route = (_, deliver) => deliver();
  readonly requests: HttpRequest[] = [];
  readonly #real: Transport = cluster.connection.runtime.transport;

  get writes() {
    return this.requests.filter(isWrite);
  }

  cut() {
    this.route = () => lost;
  }

  heal() {
    this.route = (_, deliver) => deliver();
  }

  send(request: HttpRequest) {
    this.requests.push(request);
    const deliver = () => this.#real.send(request).delivery;
    return { delivery: Promise.resolve(this.route(request, deliver)), cancel() {} };
  }

  stream(request: HttpRequest, signal: AbortSignal) {
    return this.#real.stream(request, signal);
  }
}

/** Pauses pass a hundred times as fast. Time limits stay, so that a slow machine meets none. */
const hurried = {
  now: () => performance.now(),
  after(ms: number, action: () => void) {
    const timer = setTimeout(action, ms <= 2000 ? ms / 100 : ms);
    return () => clearTimeout(timer);
  },
};

interface TabOptions extends Pick<ClientOptions, "token"> {
  storage?: OutboxStorage;
  network?: Network;
  subject?: string;
  schema?: Schema;
}

let boards = 0;

/** One person's browser and a new board. `direct` is someone else, who is never offline. */
export function browser() {
  const id = `outbox${++boards}`;
  const [storage, network] = [memoryStorage(), new Network()];
  const openTab = (options: TabOptions = {}) => {
    const runtime = { transport: options.network ?? network, clock: hurried };
    const client = connect({ url: cluster.connection.url, token: options.token, runtime });
    const board = options.schema ? client.board(id, { schema: options.schema }) : client.board(id);
    const outbox = board.outbox(options.storage ?? storage, { subject: options.subject });
    onTestFinished(() => outbox.close());
    return outbox;
  };
  return { id, storage, network, openTab, direct: cluster.client.board(id) };
}

/** Keeps all that a live query yields. */
export function record(live: Live<Row>) {
  const results: LiveResult<Row>[] = [];
  const ended = (async () => {
    for await (const result of live) results.push(result);
  })();
  const last = () => results.at(-1) as LiveResult<Row>;
  const shows = (what: string, check: (rows: Row[]) => unknown) => until(what, () => check(last().rows));
  return { results, ended, last, shows, first: until("the first result", last) };
}

export async function queued(write: Promise<Queued>) {
  const result = await write;
  if (result.outcome === "rejected") throw new Error(result.error.message);
  return result;
}

export const outcomeOf = async (write: Promise<Queued>) => (await queued(write)).settled;
