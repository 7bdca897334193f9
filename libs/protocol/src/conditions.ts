/** How far a node's clock may be from the journal's. It is what a token's issuer is allowed by default. */
export const clockSkewMsMax = 5000;

export interface Condition {
  problem: string;
  remedy: string;
  /** Whether the node is unready while it holds, so that routers use the others. */
  leavesService?: boolean;
}

/** What a node can find wrong and cannot mend by itself. `doctor` and the node's log give these words. */
export const conditions = {
  journal_full: {
    problem: "the journal is full",
    remedy: "raise Redis's maxmemory, or delete rows, drop a board or delete a realm",
  },
  journal_disk_full: {
    problem: "the journal's disk is full",
    remedy: "make room on that disk, or delete rows, drop a board or delete a realm",
  },
  journal_disk_failing: {
    problem: "the journal cannot write to its disk",
    remedy: "check that disk's free space, quota and health",
  },
  journal_read_only: {
    problem: "the journal is a read-only replica",
    remedy:
      "give --journal the primary, its sentinels or all of PostgreSQL's servers, or finish the failover",
  },
  journal_replicas: {
    problem: "the journal has too few replicas",
    remedy:
      "start the missing replicas, or make --replicas agree with Redis's min-replicas-to-write or PostgreSQL's synchronous_standby_names",
  },
  journal_credentials: {
    problem: "the journal refuses Lakefront's credentials",
    remedy: "check the user and password in --journal, and that user's rights",
  },
  journal_tls: {
    problem: "the journal's TLS connection fails",
    remedy: "check the certificates' dates and names, --journal-ca-file and --journal-cert-file",
  },
  journal_settings: {
    problem: "the journal's server has unfit settings",
    remedy: "give every server the settings of infra/redis.conf or infra/postgres/postgresql.conf",
  },
  journal_eviction: {
    problem: "the journal's Redis may evict keys",
    remedy: "set maxmemory-policy to noeviction, then run `lakefront verify`",
  },
  journal_cluster_down: {
    problem: "the journal's Redis Cluster is down",
    remedy: "bring back a master for every slot; `redis-cli --cluster check` names those without",
  },
  journal_replaced: {
    problem: "the journal was wiped, sealed or replaced",
    remedy:
      "after a restore or a move, restart the node on the store that serves now; after a wipe, restore a backup",
  },
  journal_needs_upgrade: {
    problem: "the journal has an older format",
    remedy: "run `lakefront upgrade`, once nodes of this release are running; they then serve by themselves",
  },
  journal_unavailable: {
    problem: "the journal is unavailable",
    remedy:
      "check that it runs, can be reached and takes more connections; a server may exit when its disk is full",
  },
  objects_unavailable: {
    problem: "the object store is unavailable",
    remedy: "check that the bucket or folder of `lakefront init --objects` can be reached from this node",
  },
  objects_credentials: {
    problem: "the object store refuses Lakefront's credentials",
    remedy: "check the node's AWS_* variables and the bucket's policy, or the folder's owner and mode",
  },
  objects_full: {
    problem: "the object store is full",
    remedy: "make room on the folder's disk or raise the bucket's quota, or drop a board or delete a realm",
  },
  objects_damaged: {
    problem: "a stored object is missing or damaged",
    remedy: "run `lakefront verify`, and put the object back or restore a backup; the node's log names it",
  },
  realm_full: {
    problem: "a realm has reached its limit of size",
    remedy: "delete from the realm that the node's log names, or raise --realm-bytes-max",
  },
  clock_skew: {
    problem: "its clock is far from the journal's",
    remedy: "run NTP on its host and on the journal's; it serves again once the two agree",
    leavesService: true,
  },
  time_ahead: {
    problem: "a board or a realm holds times from clocks that ran ahead",
    remedy: "check that the clocks are right now, and run `lakefront mend-clock --all --wrong-for DURATION`",
  },
  key_set_unavailable: {
    problem: "the identity provider's keys cannot be fetched",
    remedy: "check --auth-jwks-url and that the node can reach it; the node's log has the provider's answer",
  },
  memory_full: {
    problem: "the boards and realms in use do not fit in the node's memory",
    remedy:
      "check that the object store takes flushes and that `lakefront upgrade` has ended, or give the nodes more memory",
  },
  log_unsupported: {
    problem: "a board or a realm holds records of another release",
    remedy: "run the release that wrote them, or a later one, on this node",
  },
  cursors_full: {
    problem: "a board has no room for another cursor",
    remedy: "raise --board-bytes-max; the node's log names the board",
  },
} as const satisfies Record<string, Condition>;

export type Cause = keyof typeof conditions;

export function isCause(text: string): text is Cause {
  return Object.hasOwn(conditions, text);
}

export function conditionOf(cause: Cause): Condition {
  return conditions[cause];
}
