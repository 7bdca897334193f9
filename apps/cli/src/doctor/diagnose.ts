import type { JournalSettings } from "#journal/open";
import { checkClocks } from "./clocks.ts";
import { type Finding, Findings } from "./findings.ts";
import { checkJournal } from "./journal-checks.ts";
import { checkAuth, checkIdentities, checkNode, checkVersions } from "./node-checks.ts";
import { checkRouter } from "./router-checks.ts";

export interface Deployment {
  journal: JournalSettings | undefined;
  url: string | undefined;
  /** Nodes to check besides the router's. */
  nodes: string[];
  token: string | undefined;
  /** This command's own. */
  version: string;
}

export async function diagnose({
  journal,
  url,
  nodes: named,
  token,
  version,
}: Deployment): Promise<Finding[]> {
  const findings = new Findings();
  const installation = journal && (await checkJournal(findings, journal));
  const router = url === undefined ? undefined : await checkRouter(findings, url);

  const given = new Set(named.map((address) => new URL(address).origin));
  const answering = (router?.nodes ?? []).filter(
    ({ standing }) => standing !== "down" && standing !== "silent",
  );
  const addresses = new Set([...given, ...answering.map(({ address }) => address)]);
  const views = await Promise.all(
    [...addresses].map((address) => checkNode(findings, address, !given.has(address))),
  );
  const nodes = views.filter((view) => view !== undefined);

  if (nodes.length > 0) {
    checkIdentities(findings, nodes, installation);
    await checkAuth(findings, nodes, token);
  }
  const versions = nodes.map((node): [string, string | null] => [node.id, node.version]);
  if (router) versions.push(["the router", router.version]);
  if (versions.length > 0) checkVersions(findings, [["this command", version], ...versions]);
  checkClocks(findings);
  return findings.all;
}
