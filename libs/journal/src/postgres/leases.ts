import type { LogId } from "../journal.ts";
import {
  type Lease,
  type LeaseId,
  type Leases,
  type LeaseTerms,
  leaseAheadMsMax,
  rememberedLeasesFactor,
} from "../leases.ts";
import { type Routine, type Run, sqlNow } from "./routine.ts";

/** Needs `now_ms`. Closing a lease ends it at that moment. */
export const sqlOldestLease = `(SELECT min(position) FROM leases
  WHERE log = key AND NOT is_closed AND ends_at > now_ms AND ends_at <= now_ms + ${leaseAheadMsMax})`;

const sqlIsLive = "(NOT lease.is_closed AND now_ms < lease.ends_at)";

/** Removes the log's forgotten leases, and counts what this owner still has. */
const sqlSweep = `
  DELETE FROM leases WHERE log = key AND ends_at <= now_ms - life_ms;
  DELETE FROM leases WHERE log = key AND ends_at > now_ms + ${leaseAheadMsMax};
  SELECT count(*), count(*) FILTER (WHERE NOT is_closed AND now_ms < ends_at) INTO remembered, live
    FROM leases WHERE log = key AND owner = args->>'owner';
  IF remembered >= (args->'perOwnerMax')::bigint * ${rememberedLeasesFactor} THEN RETURN '"exhausted"'; END IF;`;

const sqlSave = `
  INSERT INTO leases SELECT (lease).*
    ON CONFLICT (log, owner, id) DO UPDATE SET ends_at = excluded.ends_at, is_closed = excluded.is_closed;`;

const sqlExtend = `lease.ends_at := least(now_ms + (args->'idleMs')::bigint, lease.opened_at + life_ms); ${sqlSave}`;

function sqlNewLease(position: string, subject: string): string {
  return `lease := (key, args->>'owner', args->>'id', ${position}, ${subject}, now_ms, now_ms, false);`;
}

/** `steps` begin with `lease`, if it `is_known`. The lease that they leave is the answer. */
function leaseRoutine(name: string, steps: string): Routine {
  const body = `
  DECLARE
    now_ms bigint := ${sqlNow}; life_ms bigint := (args->'lifeMsMax')::bigint;
    lease leases; is_known boolean; remembered bigint; live bigint;
  BEGIN
    SELECT * INTO lease FROM leases WHERE log = key AND owner = args->>'owner' AND id = args->>'id';
    is_known := FOUND AND lease.ends_at > now_ms - life_ms AND lease.ends_at <= now_ms + ${leaseAheadMsMax};
    ${steps}
    RETURN json_build_array(lease.position, lease.subject,
      CASE WHEN ${sqlIsLive} THEN 'live' WHEN lease.is_closed THEN 'closed' ELSE 'expired' END);
  END`;
  return { name, changes: "log", body };
}

const open = leaseRoutine(
  "open_lease",
  `IF NOT is_known THEN
    IF (args->'position')::bigint < (SELECT reclaimed_below FROM logs WHERE log = key) THEN RETURN '"reclaimed"'; END IF;
    ${sqlSweep}
    IF live >= (args->'perOwnerMax')::bigint THEN RETURN '"exhausted"'; END IF;
    ${sqlNewLease("(args->'position')::bigint", "args->>'subject'")}
    ${sqlExtend}
  END IF;`,
);

const renew = leaseRoutine(
  "renew_lease",
  `IF NOT is_known THEN RETURN NULL; END IF;
  IF ${sqlIsLive} THEN ${sqlExtend} END IF;`,
);

const close = leaseRoutine(
  "close_lease",
  `IF NOT is_known THEN ${sqlSweep} ${sqlNewLease("0", `'""'::text`)} END IF;
  IF NOT is_known OR ${sqlIsLive} THEN
    lease.ends_at := now_ms;
    lease.is_closed := true;
    ${sqlSave}
  END IF;`,
);

const oldest: Routine = {
  name: "oldest_lease",
  changes: "nothing",
  body: `DECLARE now_ms bigint := ${sqlNow}; BEGIN RETURN to_json(${sqlOldestLease}); END`,
};

export const leaseRoutines = [open, renew, close, oldest];

export function leasesOn(run: Run): Leases {
  /** A caller chooses the texts, so they are stored as JSON: a column cannot hold every character. */
  async function change<Otherwise>(
    routine: Routine,
    log: LogId,
    { owner, id }: LeaseId,
    terms: LeaseTerms,
    more?: object,
  ): Promise<Lease | Otherwise> {
    const args = { owner: JSON.stringify(owner), id: JSON.stringify(id), ...terms, ...more };
    const reply = await run<[number, string, Lease["status"]] | Otherwise | null>({ routine, log, args });
    if (!Array.isArray(reply)) return (reply ?? undefined) as Otherwise;
    const [position, subject, status] = reply;
    return { position, subject: JSON.parse(subject), status };
  }

  return {
    async open(log, id, { position, subject }, terms) {
      const snapshot = { position, subject: JSON.stringify(subject) };
      const answer = await change<"reclaimed" | "exhausted">(open, log, id, terms, snapshot);
      return typeof answer === "string" ? { kind: answer } : { kind: "lease", lease: answer };
    },
    renew: (log, id, terms) => change<undefined>(renew, log, id, terms),
    close: (log, id, terms) => change<"exhausted">(close, log, id, terms),
    oldestPosition: async (log) => (await run<number | null>({ routine: oldest, log })) ?? undefined,
  };
}
