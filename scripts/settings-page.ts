import { catalog } from "#cli/catalog";
import {
  type CommandDefinition,
  type CommandOption,
  isRequired,
  optionsOf,
  shownDefault,
} from "#cli/command";
import { flagOf, rangeOf } from "#cli/flags";
import { journalSettings } from "#journal/open";

const introduction = `# Settings

<!-- Written by \`npm run docs:settings\` from the settings tables. Edit those, not this page. -->

Every flag of every command. A flag wins over its variable, and an empty variable counts as unset. A switch's
variable is \`true\` or \`false\`. A repeatable flag's variable separates the values with commas.`;

function code(text: string | undefined): string {
  return text ? `\`${text}\`` : "";
}

function valuesOf({ declared }: CommandOption): string {
  if (declared.kind === "list") return "repeatable";
  if (declared.kind === "switch") return "switch";
  return rangeOf(declared).replace(/^(a whole number,? (from )?|one of )/, "");
}

function table(options: CommandOption[]): string {
  const rows = options.map((option) => [
    code(flagOf(option.name)),
    code(option.variable),
    isRequired(option.declared) ? "required" : code(shownDefault(option.declared)),
    valuesOf(option),
    option.declared.reason.replaceAll("|", "\\|"),
  ]);
  const heading = ["Flag", "Variable", "Default", "Values", "Meaning"];
  return [heading, heading.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

function section(name: string, summary: string, command: CommandDefinition): string[] {
  const all = optionsOf(command);
  const own = all.filter(({ declared }) => !Object.values<unknown>(journalSettings).includes(declared));
  const journalNote =
    own.length < all.length ? " It also takes the [journal settings](#journal-settings)." : "";
  return [`## lakefront ${name}`, `${summary}.${journalNote}`, ...(own.length > 0 ? [table(own)] : [])];
}

/** The text of docs/settings.md. */
export async function settingsPage(): Promise<string> {
  const blocks = [introduction, "## Journal settings", table(optionsOf({ settings: journalSettings }))];
  for (const [name, { summary, load }] of Object.entries(catalog)) {
    blocks.push(...section(name, summary, (await load()).command));
  }
  return `${blocks.join("\n\n")}\n`;
}
