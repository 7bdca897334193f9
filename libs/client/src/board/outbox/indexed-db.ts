import { defineStorage, type OutboxStorage } from "./storage.ts";

// The project compiles without the DOM's types, so these are the parts of IndexedDB that are used here.
interface Request<Result> {
  result: Result;
  error: unknown;
  onsuccess(): void;
  onerror(): void;
  onupgradeneeded(): void;
}

interface Store {
  get(key: string): Request<string | undefined>;
  put(value: string, key: string): void;
}

interface Database {
  createObjectStore(name: string): void;
  transaction(
    store: string,
    mode: "readonly" | "readwrite",
    options: { durability: "strict" },
  ): { objectStore(name: string): Store; abort(): void; error: unknown; oncomplete(): void; onabort(): void };
  close(): void;
  onversionchange(): void;
}

declare const indexedDB: { open(name: string): Request<Database> };

const storeName = "outboxes";

/** Keeps outboxes in the browser, shared by the tabs of one origin. Give each cluster a database of its own. */
export function indexedDbStorage(databaseName = "lakefront"): OutboxStorage {
  let connection: Promise<Database> | undefined;
  const channelOf = (name: string): InstanceType<typeof BroadcastChannel> =>
    new BroadcastChannel(`${databaseName}/${name}`);

  /** Resolves to whether it changed the text. */
  async function transact(
    name: string,
    mode: "readonly" | "readwrite",
    change: (text: string | undefined) => string | undefined,
  ): Promise<boolean> {
    connection ??= connect(databaseName, () => (connection = undefined));
    try {
      return await transactOn(await connection, name, mode, change);
    } catch (error) {
      // A browser may close a connection at any time, so the next call makes a new one.
      connection?.then((database) => database.close()).catch(() => {});
      connection = undefined;
      throw error;
    }
  }

  return defineStorage({
    async read(name) {
      let found: string | undefined;
      await transact(name, "readonly", (text) => (found = text));
      return found;
    },
    async update(name, change) {
      if (!(await transact(name, "readwrite", change))) return;
      const channel = channelOf(name);
      channel.postMessage(null);
      channel.close();
    },
    watch(name, onChange) {
      const channel = channelOf(name);
      channel.onmessage = () => onChange();
      return () => channel.close();
    },
  });
}

function connect(databaseName: string, onClosed: () => void): Promise<Database> {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open(databaseName);
    opening.onupgradeneeded = () => opening.result.createObjectStore(storeName);
    opening.onerror = () => reject(opening.error);
    opening.onsuccess = () => {
      // Or else an open tab would block the deletion of the database for ever.
      opening.result.onversionchange = () => {
        opening.result.close();
        onClosed();
      };
      resolve(opening.result);
    };
  });
}

function transactOn(
  database: Database,
  name: string,
  mode: "readonly" | "readwrite",
  change: (text: string | undefined) => string | undefined,
): Promise<boolean> {
  return new Promise((resolve, reject) => {
    // By default a browser reports a commit before it is on disk. A power cut could then lose a time of sending.
    const transaction = database.transaction(storeName, mode, { durability: "strict" });
    const store = transaction.objectStore(storeName);
    const reading = store.get(name);
    let text: string | undefined;
    let thrown: unknown;
    reading.onsuccess = () => {
      try {
        text = change(reading.result);
        if (text !== undefined && text !== reading.result) store.put(text, name);
      } catch (error) {
        thrown = error;
        transaction.abort();
      }
    };
    transaction.oncomplete = () => resolve(text !== reading.result);
    transaction.onabort = () => reject(thrown ?? transaction.error);
  });
}
