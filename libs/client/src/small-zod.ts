// As much of zod as the schemas of boards use. The browser's build puts it in zod's place for those files, because zod
// alone, and even zod/mini, takes more than a page can spare. It stops at the first fault. A test holds it to zod.

type Path = PropertyKey[];
type Shape = Record<string, Schema>;
type Fields = Record<string, unknown>;
type Wording = string | { error?: string };

interface Issue {
  path: Path;
  message: string;
}

/** Thrown by a check. Each schema that it passes on the way out adds its key. */
class Fault implements Issue {
  constructor(
    readonly message: string,
    readonly path: Path = [],
  ) {}
}

class Schema {
  /** Of an object. */
  declare shape: Shape;
  declare unknownKeys: "drop" | "refuse" | "keep";
  /** Of an enum or a literal. */
  declare options: readonly unknown[];

  /** `read` answers the value with its defaults filled in, or throws a `Fault`. */
  constructor(readonly read: (value: unknown) => unknown) {}

  safeParse(value: unknown): { success: boolean; data?: unknown; error?: { issues: Issue[] } } {
    try {
      return { success: true, data: this.read(value) };
    } catch (fault) {
      if (fault instanceof Fault) return { success: false, error: { issues: [fault] } };
      throw fault;
    }
  }

  parse(value: unknown): unknown {
    const { data, error } = this.safeParse(value);
    if (error) throw new TypeError(error.issues[0]?.message);
    return data;
  }

  optional(): Schema {
    return this.default(undefined);
  }

  nullable(): Schema {
    return new Schema((value) => (value === null ? null : this.read(value)));
  }

  default(fallback: unknown): Schema {
    const fresh = (): unknown => (Array.isArray(fallback) ? [...fallback] : fallback);
    return new Schema((value) => (value === undefined ? fresh() : this.read(value)));
  }

  superRefine(check: (value: never, context: { addIssue(issue: Issue): void }) => void): Schema {
    return new Schema((given) => {
      const value = this.read(given);
      check(value as never, { addIssue: ({ message, path }) => fail(message, path) });
      return value;
    });
  }

  refine(holds: (value: never) => unknown, wording?: Wording): Schema {
    const message = (typeof wording === "string" ? wording : wording?.error) ?? "Invalid input";
    return this.superRefine((value) => holds(value) || fail(message));
  }

  min(min: number): Schema {
    return this.superRefine(
      (value) => sizeOf(value, min) >= min || fail(`Too small: ${bound(value, ">=", min)}`),
    );
  }

  max(max: number): Schema {
    return this.superRefine(
      (value) => sizeOf(value, max) <= max || fail(`Too big: ${bound(value, "<=", max)}`),
    );
  }

  nonnegative(): Schema {
    return this.min(0);
  }

  /** Only whole numbers use it. */
  positive(): Schema {
    return this.min(1);
  }

  regex(pattern: RegExp, wording: Wording = `Invalid string: must match pattern ${pattern}`): Schema {
    return this.refine((text) => pattern.test(text), wording);
  }

  meta(): Schema {
    return this;
  }

  pick(keys: Fields): Schema {
    return objectOf(
      Object.entries(this.shape).filter(([key]) => keys[key]),
      this.unknownKeys,
    );
  }

  partial(): Schema {
    const fields = Object.entries(this.shape).map(([key, field]) => [key, field.optional()] as const);
    return objectOf(fields, this.unknownKeys);
  }
}

function fail(message: string, path?: Path): never {
  throw new Fault(message, path);
}

/** Text counts in code points, which are never fewer than half its length. */
function sizeOf(value: number | string | unknown[], limit: number): number {
  if (typeof value === "number") return value;
  const isNear = typeof value === "string" && value.length >= limit && value.length <= 2 * limit;
  return (isNear ? [...value] : value).length;
}

function bound(value: unknown, relation: string, limit: number): string {
  const unit = typeof value === "string" ? " characters" : " items";
  const expected = typeof value === "number" ? `be ${relation}${limit}` : `have ${relation}${limit}${unit}`;
  return `expected ${kindOf(value)} to ${expected}`;
}

function kindOf(value: unknown): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

function ofKind(expected: string, holds = (value: unknown): boolean => kindOf(value) === expected): Schema {
  return new Schema((value) =>
    holds(value) ? value : fail(`Invalid input: expected ${expected}, received ${kindOf(value)}`),
  );
}

function readAt(key: PropertyKey, schema: Schema, value: unknown): unknown {
  try {
    return schema.read(value);
  } catch (fault) {
    if (fault instanceof Fault) fault.path.unshift(key);
    throw fault;
  }
}

const anyObject = ofKind("object");
const anyArray = ofKind("array");
const anyString = ofKind("string");
const anything = new Schema((value) => value);

function objectOf(fields: (readonly [string, Schema])[], unknownKeys: Schema["unknownKeys"]): Schema {
  const shape = Object.fromEntries(fields);
  const schema = new Schema((value) => {
    const given = anyObject.read(value) as Fields;
    const read: Fields = {};
    for (const [key, field] of fields) {
      const item = readAt(key, field, given[key]);
      if (item !== undefined || key in given) read[key] = item;
    }
    for (const key of unknownKeys === "drop" ? [] : Object.keys(given)) {
      if (Object.hasOwn(shape, key)) continue;
      if (unknownKeys === "refuse") fail(`Unrecognized key: "${key}"`);
      if (key !== "__proto__") read[key] = given[key];
    }
    return read;
  });
  return Object.assign(schema, { shape, unknownKeys });
}

function oneOf(options: readonly unknown[]): Schema {
  const message = `Invalid option: expected one of ${options.map((option) => JSON.stringify(option)).join("|")}`;
  return Object.assign(
    anything.refine((value) => options.includes(value), message),
    { options },
  );
}

/** The date must exist, and JavaScript would take 30 February for a day of March. */
function dated(rest: RegExp): Schema {
  return anyString.refine((text: string) => {
    const day = text.slice(0, "2000-01-01".length);
    return (
      /^\d{4}-/.test(day) &&
      new Date(day).toJSON()?.startsWith(`${day}T`) &&
      rest.test(text.slice(day.length))
    );
  });
}

export const z = {
  string: (): Schema => anyString,
  number: (): Schema => ofKind("number", Number.isFinite),
  int: (): Schema => ofKind("int", Number.isSafeInteger),
  boolean: (): Schema => ofKind("boolean"),
  never: (): Schema => ofKind("never"),
  custom: (holds = (): unknown => true, wording?: Wording): Schema => anything.refine(holds, wording),
  literal: (value: unknown): Schema => oneOf([value]),
  enum: oneOf,
  object: (shape: Shape): Schema => objectOf(Object.entries(shape), "drop"),
  strictObject: (shape: Shape): Schema => objectOf(Object.entries(shape), "refuse"),
  looseObject: (shape: Shape): Schema => objectOf(Object.entries(shape), "keep"),
  array: (item: Schema): Schema =>
    new Schema((value) =>
      Array.from(anyArray.read(value) as unknown[], (each, at) => readAt(at, item, each)),
    ),
  record: (_keys: Schema, item: Schema): Schema =>
    new Schema((value) => {
      const entries = Object.entries(anyObject.read(value) as Fields);
      return Object.fromEntries(entries.map(([key, each]) => [key, readAt(key, item, each)]));
    }),
  union: (options: Schema[]): Schema =>
    new Schema((value) =>
      (options.find((option) => z.validate(option, value)) ?? fail("Invalid input")).read(value),
    ),
  discriminatedUnion(key: string, options: Schema[]): Schema {
    const tags = oneOf(options.map(({ shape }) => shape[key]?.options[0]));
    return new Schema((value) => {
      const tag = readAt(key, tags, (anyObject.read(value) as Fields)[key]);
      return options[tags.options.indexOf(tag)]?.read(value);
    });
  },
  iso: {
    date: (): Schema => dated(/^$/),
    /** With seconds, and with `Z` or an offset. */
    datetime: (): Schema => dated(/^T([01]\d|2[0-3])(:[0-5]\d){2}(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$/),
  },
  validate: (schema: Schema, value: unknown): boolean => schema.safeParse(value).success,
  /** Only the OpenAPI document reads it. */
  toJSONSchema: (): object => ({}),
  core: {
    toDotPath: (path: Path): string =>
      path
        .map((key) =>
          typeof key === "string" && /^[\w$]*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`,
        )
        .join("")
        .replace(/^\./, ""),
  },
};
