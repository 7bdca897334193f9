import type { Cause } from "#protocol/conditions";

/** The log that an object belongs to. No two logs share an object, so none can pin another's data. */
export interface Owner {
  kind: string;
  name: string;
}

export interface PutOptions {
  /** The object will free more than it takes, so a store that is full may take it into its reserve. */
  mayUseReserve?: boolean;
}

/** At least one byte. */
export interface ByteRange {
  offset: number;
  length: number;
}

export type ObjectFault = Extract<Cause, `objects_${string}`>;

/** A store of its own could not be used. The call may have taken effect. */
export class ObjectsUnavailable extends Error {
  override readonly name: string = "ObjectsUnavailable";
  /** What callers may be told. The message can name the store's addresses, and is for the operator. */
  readonly fault: ObjectFault;

  constructor(message: string, options?: ErrorOptions & { fault?: ObjectFault }) {
    super(message, options);
    this.fault = options?.fault ?? "objects_unavailable";
  }
}

/**
 * Holds bytes and decides nothing. A name is never used for two contents, so any call can be repeated, and none
 * needs to be conditional. A name is made of lowercase letters, digits, dots and dashes, and begins with a digit.
 *
 * Every call settles within a bounded time. A `put` or a `delete` that fails may have taken effect, or still may.
 */
export interface ObjectStore {
  /** Resolves once the object, which is not empty, is durable. It is never seen in part. */
  put(owner: Owner, name: string, bytes: Buffer, options?: PutOptions): Promise<void>;
  /** Undefined only if the store says that there is no such object. A range is cut short at the object's end. */
  get(owner: Owner, name: string, range?: ByteRange): Promise<Buffer | undefined>;
  /** The names of all the owner's objects, in any order, and of the unfinished ones that only `delete` removes. */
  list(owner: Owner): Promise<string[]>;
  /** A name that has no object is no error. */
  delete(owner: Owner, names: readonly string[]): Promise<void>;
}

/** A bucket or a folder, in which `recover` can find the logs without their journal. */
export interface ObjectPlace extends ObjectStore {
  /** The names of the folders directly below a path, which is empty for the place itself. */
  folders(path: string): Promise<string[]>;
}
