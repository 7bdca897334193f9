import { boardErrors } from "#protocol/board/errors";
import type { Label } from "#protocol/outcome";

const sections: Record<Label, string> = {
  settled: `## Settled

The answer holds for every copy of the request. A write that gets one of these was not applied, and never will be.`,
  refused: `## Refused

This copy did nothing. That is a rejection only if no other copy was ever sent: after a timeout, a 403 is still uncertain.`,
  uncertain: `## Uncertain

The write may have been applied, or still may be. Never report it as failed, and never send it again under a new key.`,
};

const introduction = `# Errors

A board error is \`{"status": "error", "error": {"_tag", "message", "details"}}\`. Branch on \`_tag\`; \`details\` names the
row, column or limit at fault. The header \`x-lakefront-outcome\` says which of the three sections below applies, and a
missing reply or header counts as uncertain. [The client](client.md) does this for you. Later releases may add tags.

Processes have [their own catalog](transit-protocol.md#errors). \`npm run docs:settings\` writes this page from the source.`;

/** The text of docs/errors.md. */
export function errorsPage(): string {
  const tables = Object.entries(sections).map(([label, heading]) => {
    const rows = Object.entries(boardErrors)
      .filter(([, entry]) => entry.label === label)
      .map(([tag, { status, meaning }]) => `| \`${tag}\` | ${status} | ${meaning} |`);
    return [heading, "", "| Tag | Status | Meaning |", "|---|---|---|", ...rows].join("\n");
  });
  return `${[introduction, ...tables].join("\n\n")}\n`;
}
