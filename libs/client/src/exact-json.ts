/** Far past any limit of a node. It is here to end a walk round a cycle. */
const nestingMax = 256;

interface Loss {
  path: string;
  cause: string;
}

/** Says where and why `JSON.stringify` would change `value` or fail on it. An undefined field is absent. */
export function findJsonLoss(value: unknown): string | undefined {
  const loss = lossIn(value, 0);
  return loss && `${loss.path.replace(/^\./, "").slice(0, 200)} ${loss.cause}`;
}

function lossIn(value: unknown, depth: number): Loss | undefined {
  if (typeof value !== "object") return here(scalarLoss(value));
  if (value === null) return undefined;
  if (depth > nestingMax) return here(`refers to itself or is nested deeper than ${nestingMax} levels`);
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      const loss = lossIn(value[index], depth + 1);
      if (loss) return { path: `[${index}]${loss.path}`, cause: loss.cause };
    }
    return undefined;
  }
  const cause = objectLoss(value);
  if (cause) return here(cause);
  for (const name of Object.keys(value)) {
    const field = (value as Record<string, unknown>)[name];
    if (field === undefined) continue;
    if (!name.isWellFormed()) return here("has a field whose name holds half of a surrogate pair");
    const loss = lossIn(field, depth + 1);
    if (loss) return { path: `.${name}${loss.path}`, cause: loss.cause };
  }
  return undefined;
}

function here(cause: string | undefined): Loss | undefined {
  return cause === undefined ? undefined : { path: "", cause };
}

function scalarLoss(value: unknown): string | undefined {
  switch (typeof value) {
    case "boolean":
      return undefined;
    case "string":
      return value.isWellFormed() ? undefined : "holds half of a surrogate pair";
    case "number":
      if (!Number.isFinite(value)) return `is ${value}, which JSON would turn into null`;
      return isRoundedInteger(value) ? "is an integer beyond 2^53 - 1; send it as text" : undefined;
    case "bigint":
      return "is a bigint; send it as a number or as text";
    default:
      return `is ${value === undefined ? "undefined" : `a ${typeof value}`}, which JSON cannot hold`;
  }
}

/** From 1e21 a number is written with an exponent, and so reads as the approximation that it is. */
export function isRoundedInteger(value: number): boolean {
  const size = Math.abs(value);
  return size > Number.MAX_SAFE_INTEGER && size < 1e21;
}

function objectLoss(value: object): string | undefined {
  if (typeof (value as { toJSON?: unknown }).toJSON === "function") {
    return `is a ${value.constructor?.name ?? "value"}, which would not come back as one; send its toJSON()`;
  }
  const tag = Object.prototype.toString.call(value);
  return tag === "[object Object]" ? undefined : `is a ${tag.slice(8, -1)}, which JSON cannot hold`;
}
