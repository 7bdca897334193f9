import { existsSync, readdirSync } from "node:fs";

const debianPostgres = "/usr/lib/postgresql";

/**
 * The programs that tests and benchmarks need, by the name of their command.
 *
 * `from` lists where to get one, in order of preference; sources.mjs has each kind. `version` rules out a copy
 * that is too old: the arguments that print it, and the least major and minor number. `remedy` is what to do
 * when every source fails. `offPath` lists the folders in which a system keeps its copy without putting it on PATH.
 */
export const catalog = {
  "redis-server": {
    version: { args: ["--version"], least: [7, 0] },
    from: { conda: "redis-server", debian: "redis-server", brew: "redis" },
    remedy: "install Redis 7.0 or later",
  },
  "toxiproxy-server": {
    from: { go: "github.com/Shopify/toxiproxy/v2/cmd/server@v2.11.0", brew: "toxiproxy" },
    remedy: "install Toxiproxy 2.11, or Go 1.22 or later to build it",
  },
  weed: {
    from: { conda: "seaweedfs", brew: "seaweedfs" },
    remedy: "install SeaweedFS 4 or later",
  },
  "lakefront-porcupine": {
    version: { args: ["--version"], least: [1, 0] },
    from: { goFolder: "test/chaos/history/porcupine" },
    remedy: "install Go 1.22 or later to build it",
  },
  "lakefront-build-context": {
    from: { goFolder: "test/interop/compose/context" },
    remedy: "install Go 1.22 or later to build it",
  },
  "redis-cli": {
    from: { conda: "redis-server", debian: "redis-tools", brew: "redis" },
    remedy: "install Redis 7.0 or later",
  },
  "docker-compose": {
    // conda-forge's build gives its version as "dev", and Debian 12 has only version 1.
    from: { conda: "docker-compose", brew: "docker-compose" },
    remedy: "install Docker Compose 2 or later as a command of its own",
  },
  go: {
    version: { args: ["version"], least: [1, 22] },
    from: { conda: "go-nocgo", debian: "golang-go", brew: "go" },
    remedy: "install Go 1.22 or later",
  },
  curl: {
    from: { conda: "curl", debian: "curl", brew: "curl" },
    remedy: "install curl",
  },
  nginx: {
    from: { debian: "nginx", conda: "nginx", brew: "nginx" },
    remedy: "install nginx",
  },
  postgres: {
    version: { args: ["--version"], least: [14, 0] },
    offPath: (existsSync(debianPostgres) ? readdirSync(debianPostgres) : []).map(
      (version) => `${debianPostgres}/${version}/bin`,
    ),
    from: { debian: "postgresql", conda: "postgresql", brew: "postgresql" },
    remedy: "install PostgreSQL 14 or later",
  },
  pgbouncer: {
    from: { debian: "pgbouncer", brew: "pgbouncer" },
    remedy: "install PgBouncer 1.18 or later",
  },
  patroni: {
    version: { args: ["--version"], least: [3, 0] },
    from: { debian: "patroni" },
    remedy: "install Patroni 3 or later, with its client for etcd",
  },
  etcd: {
    from: { debian: "etcd-server", conda: "etcd", brew: "etcd" },
    remedy: "install etcd 3.4 or later",
  },
  haproxy: {
    from: { debian: "haproxy", brew: "haproxy" },
    remedy: "install HAProxy 2.6 or later",
  },
  prometheus: {
    from: { conda: "prometheus", debian: "prometheus", brew: "prometheus" },
    remedy: "install Prometheus",
  },
  promtool: {
    // conda-forge's Prometheus comes without it.
    from: { debian: "prometheus", brew: "prometheus" },
    remedy: "install Prometheus, which has promtool",
  },
  actionlint: {
    from: { conda: "actionlint", brew: "actionlint" },
    remedy: "install actionlint",
  },
  chromium: {
    from: { debianAsRoot: "chromium" },
    remedy: "install Chromium",
  },
  python3: {
    // Debian's Python can make no venv until python3-venv adds ensurepip.
    version: { args: ["-c", "import ensurepip, sys; print(sys.version)"], least: [3, 9] },
    from: { conda: "python", debianAsRoot: "python3-venv", brew: "python" },
    remedy: "install Python 3.9 or later with its venv module",
  },
  "lakefront-python": {
    version: { args: ["-c", "import cryptography; print(cryptography.__version__)"], least: [42, 0] },
    from: { venv: "examples/python/requirements.txt" },
    remedy: "let pip reach a package index, or give this name to a Python that has cryptography",
  },
  openssl: {
    from: { conda: "openssl", debian: "openssl", brew: "openssl" },
    remedy: "install OpenSSL",
  },
};
