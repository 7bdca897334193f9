import { statfs } from "node:fs/promises";
import { parseAddress } from "#journal/address";
import { everyLog } from "#journal/every-log";
import type { Journal } from "#journal/journal";
import { type Marker, requireServing, storageFormat } from "#journal/marker";
import { type JournalSettings, openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { mistakeIn } from "../mistakes.ts";
import { labelOf } from "../storage/log-choice.ts";
import type { Findings } from "./findings.ts";

/** Room for a large board's next checkpoint. */
const freeBytesWarned = 1024 ** 3;

const markerRemedies: Record<Marker["status"] | "none", string> = {
  none: "for a new store run `lakefront init`; for a wiped one, `lakefront restore`",
  open: "check --journal and --installation",
  creating: "repeat the command that was interrupted",
  restoring: "let the restore or move finish, or run it again",
  sealed: "use the journal that serves now, or see `lakefront move --cancel`",
};

/** Answers what went wrong, if it is not a bug. */
function problemOf(check: () => Promise<unknown>): Promise<string | undefined> {
  return check().then(
    () => undefined,
    (error) => mistakeIn(error) ?? Promise.reject(error),
  );
}

/** Answers the installation's id, if the journal can be served from. */
export async function checkJournal(
  findings: Findings,
  settings: JournalSettings,
): Promise<string | undefined> {
  const { shown } = parseAddress(settings.journal);
  let installation: string | undefined;
  const problem = await problemOf(async () => {
    // Durability is a finding of its own, and must not hide the others.
    const { store, marker } = await openStore({ ...settings, allowWeakDurability: true });
    try {
      await checkDurability(findings, settings);
      const fault = await problemOf(async () => requireServing(marker, settings.installation));
      if (fault !== undefined || !marker) {
        findings.fail("journal", `${shown}: ${fault}`, markerRemedies[marker?.status ?? "none"]);
        return;
      }
      installation = marker.id;
      findings.ok("journal", `${shown} holds installation ${marker.id}, of format ${storageFormat}`);
      const journal = store.journal(marker);
      const askedAt = Date.now();
      findings.noteClock("the journal", await journal.time(), askedAt);
      if (await checkReplicas(findings, settings, store, marker)) await checkLogs(findings, journal);
    } finally {
      await store.close();
    }
  });
  if (problem !== undefined) {
    findings.fail(
      "journal",
      problem,
      "check that the store runs, and its URL, password and TLS flags; if data was wiped, restore a backup",
    );
  }
  return installation;
}

async function checkDurability(findings: Findings, settings: JournalSettings): Promise<void> {
  const address = parseAddress(settings.journal);
  if (address.kind === "file") {
    const disk = await statfs(address.folder).catch(() => undefined);
    if (!disk) return;
    const free = disk.bavail * disk.bsize;
    const text = `the folder syncs every write, and its disk has ${Math.floor(free / 1024 ** 2)} MiB free`;
    if (free >= freeBytesWarned) findings.ok("durability", text);
    else findings.warn("durability", text, "make room: a full disk stops every write");
    return;
  }
  const problem = await problemOf(async () => {
    await (await openStore({ ...settings, allowWeakDurability: false })).store.close();
  });
  if (problem === undefined) {
    findings.ok("durability", "Redis syncs every write and evicts nothing");
    return;
  }
  const remedy = "give every Redis server the settings of infra/redis.conf";
  findings[settings.allowWeakDurability ? "warn" : "fail"]("durability", problem, remedy);
}

/** Answers whether logs can be read, which they cannot while replicas are missing. */
async function checkReplicas(
  findings: Findings,
  { journal, replicas }: JournalSettings,
  store: Store,
  marker: Marker,
): Promise<boolean> {
  if (replicas === 0) {
    if (["sentinel", "cluster"].includes(parseAddress(journal).kind)) {
      const remedy = "give each primary a replica, and the nodes and this command --replicas 1";
      findings.warn("replicas", "no replica is waited for, so a failover loses the latest writes", remedy);
    }
    return true;
  }
  // This changes nothing, and waits for the replicas of every server.
  const problem = await problemOf(() => store.changeMarker(marker, marker));
  if (problem === undefined) findings.ok("replicas", `${replicas} acknowledged for each primary`);
  else findings.fail("replicas", problem, "start the missing replicas, or lower --replicas");
  return problem === undefined;
}

async function checkLogs(findings: Findings, journal: Journal): Promise<void> {
  let count = 0;
  let isAnyQuarantined = false;
  for await (const log of everyLog(journal)) {
    count++;
    const { quarantine } = await journal.read(log, 0, 0);
    if (!quarantine) continue;
    isAnyQuarantined = true;
    findings.fail(
      labelOf(log),
      `quarantined: ${quarantine.reason}`,
      `bring back the Redis server that has the lost writes, or give them up with \`lakefront accept-loss --${labelOf(log)}\``,
    );
  }
  if (!isAnyQuarantined) findings.ok("logs", `none of ${count} is quarantined`);
}
