import { catalog } from "#cli/catalog";
import {
  type CommandDefinition,
  type CommandOption,
  isAdvanced,
  isRequired,
  optionsOf,
  shownDefault,
} from "#cli/command";
import { flagOf, rangeOf } from "#cli/flags";
import { realmSettings } from "#cli/realms/access";
import { journalSettings } from "#journal/open";

const introduction = `# Settings

<!-- Written by \`npm run docs:settings\` from the settings tables. Edit those, not this page. -->

Every flag of every command. A flag wins over its variable, and an empty variable counts as unset. A switch's
variable is \`true\` or \`false\`. A repeatable flag's variable separates the values with commas.

A server's first table has the flags that \`--help\` shows. The advanced ones below it seldom need changing, and
\`--help-all\` lists them too. A flag that several commands share is described once, and the others link to it.`;

function code(text: string | undefined): string {
  return text ? `\`${text}\`` : "";
}

function valuesOf({ declared }: CommandOption): string {
  if (declared.kind === "list") return "repeatable";
  if (declared.kind === "switch") return "switch";
  return rangeOf(declared).replace(/^(a whole number,? (from )?|one of )/, "");
}

function cellsOf(option: CommandOption): string[] {
  return [
    code(flagOf(option.name)),
    code(option.variable),
    isRequired(option.declared) ? "required" : code(shownDefault(option.declared)),
    valuesOf(option),
    option.declared.reason.replaceAll("|", "\\|"),
  ];
}

const rowOf = (option: CommandOption) => cellsOf(option).join("|");

function table(options: CommandOption[]): string {
  const rows = options.map(cellsOf);
  const heading = ["Flag", "Variable", "Default", "Values", "Meaning"];
  return [heading, heading.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

/** Tables that many commands share. Each is listed once. */
const sharedTables = Object.entries({ Journal: journalSettings, Realm: realmSettings });

/** `listedUnder` has the first command to list each row. Later commands link there, and this adds its own rows. */
function section(
  name: string,
  summary: string,
  command: CommandDefinition,
  listedUnder: Map<string, string>,
): string[] {
  let own = optionsOf(command);
  let notes = "";
  for (const [title, shared] of sharedTables) {
    if (!Object.keys(shared).every((setting) => own.some((option) => option.name === setting))) continue;
    own = own.filter(({ declared }) => !Object.values<unknown>(shared).includes(declared));
    const word = title.toLowerCase();
    notes += ` It also takes the [${word} settings](#${word}-settings).`;
  }
  for (const first of new Set(own.flatMap((option) => listedUnder.get(rowOf(option)) ?? []))) {
    const flags = own
      .filter((option) => listedUnder.get(rowOf(option)) === first)
      .map((option) => code(flagOf(option.name)) + (isRequired(option.declared) ? " (required)" : ""));
    notes += ` As for [${first}](#lakefront-${first.replaceAll(" ", "-")}): ${flags.join(", ")}.`;
  }
  own = own.filter((option) => !listedUnder.has(rowOf(option)));
  for (const option of own) listedUnder.set(rowOf(option), name);
  const main = own.filter((option) => !isAdvanced(option));
  const advanced = own.filter(isAdvanced);
  return [
    `## lakefront ${name}`,
    `${summary}.${notes}`,
    ...(main.length > 0 ? [table(main)] : []),
    ...(advanced.length > 0 ? [`### Advanced ${name} settings`, table(advanced)] : []),
  ];
}

/** The text of docs/settings.md. */
export async function settingsPage(): Promise<string> {
  const blocks = [introduction];
  const listedUnder = new Map<string, string>();
  for (const [title, settings] of sharedTables)
    blocks.push(`## ${title} settings`, table(optionsOf({ settings })));
  for (const [name, { summary, load }] of Object.entries(catalog)) {
    blocks.push(...section(name, summary, await load(), listedUnder));
  }
  return `${blocks.join("\n\n")}\n`;
}
