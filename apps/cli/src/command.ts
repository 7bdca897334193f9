import { type Command, Option } from "commander";
import { OperatorError } from "#operator/messages";
import type { Setting, SettingsOf, SettingTable } from "#operator/settings";
import { flagOf, parseSetting, type SettingValue, variableOf, variableText } from "./flags.ts";

export type Nothing = Record<never, never>;

export interface CommandDefinition<
  Settings extends SettingTable = SettingTable,
  Flags extends SettingTable = SettingTable,
  Argument extends string = string,
> {
  /** The required positional arguments in order, each with its meaning. */
  arguments?: Record<Argument, string>;
  /** The last of them may be left out, and is then undefined. */
  lastIsOptional?: true;
  /** Each is a flag and a `LAKEFRONT_*` variable. The flag wins. */
  settings?: Settings;
  /** Flags that belong to one run, such as `--id` of an import, and so have no variable. */
  flags?: Flags;
  /** A mistake is thrown as `OperatorError`. Any other exit status goes in `process.exitCode`. */
  run(given: SettingsOf<Settings> & SettingsOf<Flags> & Record<Argument, string>): Promise<void>;
}

export function defineCommand<
  Settings extends SettingTable = Nothing,
  Flags extends SettingTable = Nothing,
  Argument extends string = never,
>(definition: CommandDefinition<Settings, Flags, Argument>): CommandDefinition {
  return definition as CommandDefinition;
}

export interface CommandOption {
  name: string;
  declared: Setting;
  variable: string | undefined;
}

export function optionsOf({ settings = {}, flags = {} }: Omit<CommandDefinition, "run">): CommandOption[] {
  return [
    ...Object.entries(flags).map(([name, declared]) => ({ name, declared, variable: undefined })),
    ...Object.entries(settings).map(([name, declared]) => ({ name, declared, variable: variableOf(name) })),
  ];
}

export function isRequired(declared: Setting): boolean {
  return declared.kind === "text" && declared.required;
}

export function isAdvanced({ declared }: CommandOption): boolean {
  return declared.advanced === true;
}

/** The default as a reader should see it, or "" if there is none worth showing. */
export function shownDefault(declared: Setting): string {
  return declared.kind === "switch" ? "" : String(declared.default ?? "");
}

function helpOf({ declared, variable }: CommandOption): string {
  const notes = [
    isRequired(declared) && "required",
    declared.kind === "list" && "repeatable",
    shownDefault(declared) && `default: ${shownDefault(declared)}`,
    variable && `env: ${variable}`,
  ].filter(Boolean);
  return notes.length > 0 ? `${declared.reason} (${notes.join(", ")})` : declared.reason;
}

function commanderOption(option: CommandOption): Option {
  const flag = flagOf(option.name);
  const { declared } = option;
  const help = helpOf(option);
  switch (declared.kind) {
    case "switch":
      // Commander would take `--no-header` for the opposite of a `--header`.
      return Object.assign(new Option(flag, help), { negate: false });
    case "whole":
      return new Option(`${flag} <n>`, help);
    case "choice":
      return new Option(`${flag} <${declared.choices.join("|")}>`, help);
    case "text":
      return new Option(`${flag} <text>`, help);
    case "list":
      return new Option(`${flag} <text>`, help).argParser<string[]>((item, items = []) => [...items, item]);
  }
}

/** Variables are read here because commander takes any value of one, even `false`, to turn a switch on. */
function valueGiven({ name, declared, variable }: CommandOption, flagged: SettingValue): SettingValue {
  if (typeof flagged === "string") return parseSetting(declared, flagged, flagOf(name));
  if (flagged !== undefined) return flagged;
  const text = variable && variableText(variable);
  if (text) return parseSetting(declared, text, variable);
  if (!isRequired(declared)) return declared.default;
  throw new OperatorError(`${flagOf(name)} is required${variable ? `, or set ${variable}` : ""}`);
}

export function attachDefinition(command: Command, definition: CommandDefinition): void {
  const positional = Object.entries(definition.arguments ?? {});
  const options = optionsOf(definition);
  for (const [index, [name, meaning]] of positional.entries()) {
    const isOptional = definition.lastIsOptional && index === positional.length - 1;
    command.argument(isOptional ? `[${name}]` : `<${name}>`, meaning);
  }
  for (const option of options) command.addOption(commanderOption(option).hideHelp(isAdvanced(option)));
  const helpAll = new Option("--help-all", "display help with the advanced flags too");
  command.addOption(helpAll.hideHelp(!options.some(isAdvanced))).on("option:help-all", () => {
    for (const option of command.options) option.hideHelp(false);
    command.help();
  });
  command.action(() =>
    definition.run(
      Object.fromEntries([
        ...positional.map(([name], index) => [name, command.args[index]]),
        ...options.map((option) => [option.name, valueGiven(option, command.getOptionValue(option.name))]),
      ]),
    ),
  );
}
