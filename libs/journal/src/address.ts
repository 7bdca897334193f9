import { OperatorError } from "#operator/messages";

export interface Endpoint {
  host: string;
  port: number;
}

export interface RedisAddress {
  kind: "single" | "sentinel" | "cluster";
  /** The URL without its credentials: the only form that may be printed. */
  shown: string;
  tls: boolean;
  /** The server, the sentinels, or some members of the cluster. */
  endpoints: Endpoint[];
  username?: string;
  password?: string;
  db: number;
  sentinel?: { name: string; sentinelUsername?: string; sentinelPassword?: string };
}

export interface PostgresAddress {
  kind: "postgres";
  /** The URL without its credentials: the only form that may be printed. */
  shown: string;
  tls: boolean;
  /** The servers of which one is the primary. */
  endpoints: Endpoint[];
  username?: string;
  password?: string;
  database: string;
  /** Needs no escaping in SQL, as a name or as a text. */
  schema: string;
}

export type JournalAddress = RedisAddress | PostgresAddress | { kind: "file"; shown: string; folder: string };

// `URL` takes one host, so the list is cut out first.
const serverUrl = /^([\w+]+):\/\/([^/?#]*@)?([^/?#@]+)([/?][^#@]*)?$/;

const forms = {
  single: { usage: "redis://[USER:PASSWORD@]HOST[:PORT][/DB]", path: /^(?:\/(?<db>\d{0,9}))?$/, port: 6379 },
  sentinel: {
    usage: "redis+sentinel://[USER:PASSWORD@]HOST:PORT,.../NAME[/DB][?sentinelUsername=U&sentinelPassword=P]",
    path: /^\/(?<name>[^/]+)(?:\/(?<db>\d{1,9}))?$/,
    port: 26379,
  },
  cluster: { usage: "redis+cluster://[USER:PASSWORD@]HOST:PORT,...", path: /^\/?$/, port: 6379 },
};

function endpointOf(hostAndPort: string, defaultPort: number): Endpoint {
  const { hostname, port } = new URL(`redis://${hostAndPort}`);
  if (hostname === "" || port === "0") throw new SyntaxError("no place to connect to");
  return { host: hostname.replace(/^\[|\]$/g, ""), port: port === "" ? defaultPort : Number(port) };
}

type Place = Pick<RedisAddress, "shown" | "endpoints" | "username" | "password">;

/** `url` has the path and the options. */
function partsOf(text: string, defaultPort: number): { url: URL; place: Place } {
  const [, scheme = "", credentials = "", hosts = "", rest = ""] = serverUrl.exec(text) ?? [];
  const url = new URL(`server://${credentials}host${rest}`);
  const place = {
    shown: `${scheme}://${hosts}${url.pathname}`,
    endpoints: hosts.split(",").map((host) => endpointOf(host, defaultPort)),
    username: decodeURIComponent(url.username) || undefined,
    password: decodeURIComponent(url.password) || undefined,
  };
  return { url, place };
}

const postgresUsage =
  "postgres://USER:PASSWORD@HOST[:PORT][,HOST[:PORT]...]/DATABASE[?sslmode=verify-full&schema=NAME] (NAME in a-z, 0-9 and _)";

/** Whichever is asked for, the server's certificate and name are verified. A mode that may fall back is refused. */
const tlsModes = ["require", "verify-ca", "verify-full"];

function postgresAddressOf(text: string): PostgresAddress {
  const { url, place } = partsOf(text, 5432);
  const { sslmode = "disable", schema, ...unknown } = Object.fromEntries(url.searchParams);
  const database = /^\/([^/]+)$/.exec(url.pathname)?.[1];
  const tls = tlsModes.includes(sslmode);
  const hasStrayOptions = Object.keys(unknown).length > 0 || (!tls && sslmode !== "disable");
  if (!database || hasStrayOptions || (schema !== undefined && !/^[a-z_][a-z0-9_]{0,62}$/.test(schema))) {
    throw new SyntaxError("parts that do not belong");
  }
  return {
    kind: "postgres",
    ...place,
    shown: schema === undefined ? place.shown : `${place.shown}?schema=${schema}`,
    tls,
    database: decodeURIComponent(database),
    schema: schema ?? "lakefront",
  };
}

function redisAddressOf(text: string, kind: RedisAddress["kind"]): RedisAddress {
  const { url, place } = partsOf(text, forms[kind].port);
  const path = forms[kind].path.exec(url.pathname);
  const { sentinelUsername, sentinelPassword, ...unknown } = Object.fromEntries(url.searchParams);
  const hasStrayOptions = kind === "sentinel" ? Object.keys(unknown).length > 0 : url.search !== "";
  if (!path || hasStrayOptions || (kind === "single" && place.endpoints.length > 1)) {
    throw new SyntaxError("parts that do not belong");
  }
  const name = path.groups?.name;
  return {
    kind,
    ...place,
    tls: text.startsWith("rediss"),
    db: Number(path.groups?.db ?? 0),
    sentinel: name ? { name: decodeURIComponent(name), sentinelUsername, sentinelPassword } : undefined,
  };
}

/** Its errors never quote the URL, which may hold a password. */
export function parseAddress(text: string): JournalAddress {
  const folder = /^file:(?:\/\/(?=\/))?(.+)$/.exec(text)?.[1];
  if (folder) return { kind: "file", shown: text, folder };

  const isPostgres = /^postgres(ql)?:/.test(text);
  const scheme = /^rediss?(?:\+(sentinel|cluster))?:/.exec(text);
  if (!scheme && !isPostgres) {
    throw new OperatorError(
      "--journal must be file:DIR, or begin with postgres://, redis://, redis+sentinel:// or redis+cluster:// (rediss for TLS)",
    );
  }
  const kind = (scheme?.[1] ?? "single") as RedisAddress["kind"];
  try {
    return isPostgres ? postgresAddressOf(text) : redisAddressOf(text, kind);
  } catch {
    const usage = isPostgres ? postgresUsage : forms[kind].usage;
    throw new OperatorError(`--journal must be ${usage}, with credentials percent-encoded`);
  }
}
