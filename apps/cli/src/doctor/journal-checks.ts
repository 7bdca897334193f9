import { statfs } from "node:fs/promises";
import { labelOf } from "#archive/problems";
import { parseAddress } from "#journal/address";
import { everyStoredLog } from "#journal/every-log";
import { JournalUnavailable } from "#journal/journal";
import { type Marker, needsUpgrade, requireServing } from "#journal/marker";
import { type JournalSettings, openBackend } from "#journal/open";
import type { Backend, Store } from "#journal/store";
import { ObjectsUnavailable } from "#objects/object-store";
import { openObjects, probeObjects } from "#objects/open";
import { conditions } from "#protocol/conditions";
import { mistakeIn } from "../mistakes.ts";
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

function reportFault(
  findings: Findings,
  subject: string,
  { fault, message }: JournalUnavailable | ObjectsUnavailable,
): void {
  findings.fail(subject, `${conditions[fault].problem}: ${message}`, conditions[fault].remedy);
}

/** Answers the installation's id, if the journal can be served from. */
export async function checkJournal(
  findings: Findings,
  settings: JournalSettings,
): Promise<string | undefined> {
  const { shown } = parseAddress(settings.journal);
  let installation: string | undefined;
  try {
    // Durability is a finding of its own, and must not hide the others.
    const { backend, marker } = await openBackend({ ...settings, allowWeakDurability: true });
    try {
      await checkDurability(findings, settings);
      const fault = await problemOf(async () => requireServing(marker, settings.installation));
      if (fault !== undefined || !marker) {
        findings.fail("journal", `${shown}: ${fault}`, markerRemedies[marker?.status ?? "none"]);
        return undefined;
      }
      installation = marker.id;
      findings.ok("journal", `${shown} holds installation ${marker.id}, of format ${marker.format}`);
      if (needsUpgrade(marker)) {
        const { problem, remedy } = conditions.journal_needs_upgrade;
        findings.fail("format", `${problem}, from which nodes of this release do not serve`, remedy);
      }
      const store = backend.open(marker);
      const askedAt = Date.now();
      findings.noteClock("the journal", await store.time(), askedAt);
      if (!(await checkReplicas(findings, settings, backend, marker))) return installation;
      const refusal = await store.ping();
      if (refusal) reportFault(findings, "writes", refusal);
      else findings.ok("writes", "the journal has room for them");
      await checkObjects(findings, marker);
      await checkLogs(findings, store);
    } finally {
      await backend.close();
    }
  } catch (error) {
    const problem = mistakeIn(error);
    if (problem === undefined) throw error;
    const failure = [error, (error as Error).cause].find((each) => each instanceof JournalUnavailable);
    if (failure) reportFault(findings, "journal", new JournalUnavailable(problem, failure));
    else findings.fail("journal", problem, "check the journal's URL; if data was wiped, restore a backup");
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
    await (await openBackend({ ...settings, allowWeakDurability: false })).backend.close();
  });
  if (problem === undefined) {
    const text =
      address.kind === "postgres"
        ? "PostgreSQL syncs every write"
        : "Redis syncs every write and evicts nothing";
    findings.ok("durability", text);
    return;
  }
  const { remedy } = conditions.journal_settings;
  findings[settings.allowWeakDurability ? "warn" : "fail"]("durability", problem, remedy);
}

/** Answers whether logs can be read, which they cannot while replicas are missing. */
async function checkReplicas(
  findings: Findings,
  { journal, replicas }: JournalSettings,
  backend: Backend,
  marker: Marker,
): Promise<boolean> {
  if (replicas === 0) {
    const address = parseAddress(journal);
    if (address.kind === "postgres" && address.endpoints.length > 1) {
      const remedy = "set synchronous_standby_names, and give the nodes and this command --replicas 1";
      findings.warn("replicas", "no standby is required, so a failover can lose the latest writes", remedy);
    } else if (address.kind === "sentinel" || address.kind === "cluster") {
      const remedy = "give each primary a replica, and the nodes and this command --replicas 1";
      findings.warn("replicas", "no replica is waited for, so a failover loses the latest writes", remedy);
    }
    return true;
  }
  const late = conditions.journal_replicas;
  // This changes nothing, and waits for the replicas of every server.
  const problem = await problemOf(() => backend.changeMarker(marker, marker));
  if (problem === undefined) findings.ok("replicas", `${replicas} acknowledged for each primary`);
  else findings.fail("replicas", `${late.problem}: ${problem}`, late.remedy);
  return problem === undefined;
}

/** With this command's keys and from this machine. What the nodes find shows in their conditions. */
async function checkObjects(findings: Findings, { objects, movingObjects }: Marker): Promise<void> {
  if (objects === undefined) return findings.ok("objects", "they lie in the journal's own store");
  if (movingObjects)
    findings.warn(
      "objects",
      "some still lie in the journal",
      "let `lakefront upgrade` finish, or run it again",
    );
  try {
    await probeObjects(openObjects(objects));
    findings.ok("objects", `${objects} can be written, read, listed and deleted from`);
  } catch (error) {
    if (!(error instanceof ObjectsUnavailable)) throw error;
    reportFault(findings, "objects", error);
  }
}

async function checkLogs(findings: Findings, store: Store): Promise<void> {
  let count = 0;
  const before = findings.all.length;
  for await (const log of everyStoredLog(store)) {
    count++;
    const label = labelOf(log);
    const { quarantine, damage } = await store.journal.read(log, 0, 0);
    const giveUp = quarantine ? `, or give them up with \`lakefront accept-loss --${label}\`` : "";
    if (damage) findings.fail(label, `damaged: ${damage}`, `restore its writes from a backup${giveUp}`);
    else if (quarantine) {
      const remedy = `bring back the server that has the lost writes${giveUp}`;
      findings.fail(label, `quarantined: ${quarantine.reason}`, remedy);
    }
  }
  if (findings.all.length === before)
    findings.ok("logs", `none of ${count} is quarantined or has lost its head`);
}
