import { connectRealm, everyItem, type ProcessInfo, type Realm, RealmError } from "#client/node";
import { OperatorError, quoted } from "#operator/messages";
import { type SettingsOf, type SettingTable, setting } from "#operator/settings";
import type { BodyOf } from "#protocol/transit/queries";
import type { Variant } from "#protocol/transit/values";
import { checkLogName } from "../arguments.ts";
import {
  checkClusterUrl,
  clusterSettings,
  firstContactRetry,
  noClusterAt,
  retrySettings,
} from "../cluster.ts";
import { type CommandDefinition, defineCommand, type Nothing } from "../command.ts";
import { addressOf } from "./arguments.ts";
import { devKeyName, readKeyFile } from "./keys.ts";
import { describeFailure } from "./outcomes.ts";

/** How a command reaches a realm, and whom it signs as. */
export const realmSettings = {
  url: setting.text(clusterSettings.url.default, clusterSettings.url.reason),
  keyFile: setting.text(`.lakefront/${devKeyName}`, "The key to sign with. `lakefront dev` makes this one."),
  realm: setting.optionalText("The realm, if it is not the one that the key file names."),
  principal: setting.optionalWhole("The signer's id, if it is not the key file's, or else 0.", { min: 0 }),
  ...retrySettings,
};
type RealmSettings = SettingsOf<typeof realmSettings>;

/** Runs `work` as the key's principal, and turns a failed read into a one-line message. */
export async function withRealm(given: RealmSettings, work: (realm: Realm) => Promise<void>): Promise<void> {
  const { url, keyFile, retryForMs } = given;
  checkClusterUrl(url);
  const file = await readKeyFile(keyFile);
  if (!file) throw new OperatorError(`there is no key file ${keyFile}; name one with --key-file`);
  const realm = given.realm ?? file.realm;
  if (realm === undefined) throw new OperatorError(`${keyFile} names no realm; give --realm`);
  checkLogName("--realm", realm);
  const signer = { url, realm, principal: given.principal ?? file.principal ?? 0, key: file.secret_key };

  const probe = connectRealm({ ...signer, retry: firstContactRetry(retryForMs) });
  await probe.authorization("identity", {}).catch((error: RealmError) => {
    if (error.code === "Unreachable") throw noClusterAt(url);
    if (error.code === "AccessDenied") {
      throw new OperatorError(
        `${keyFile} is not a live key of principal ${signer.principal} in a realm ${realm}`,
      );
    }
  });
  try {
    await work(connectRealm({ ...signer, retry: { retryForMs } }));
  } catch (error) {
    throw error instanceof RealmError ? new OperatorError(describeFailure(error)) : error;
  }
}

export function defineRealmCommand<
  Flags extends SettingTable = Nothing,
  Argument extends string = never,
>(definition: {
  arguments?: Record<Argument, string>;
  lastIsOptional?: true;
  flags?: Flags;
  run(realm: Realm, given: SettingsOf<Flags> & Record<Argument, string>): Promise<void>;
}): CommandDefinition {
  return defineCommand<typeof realmSettings, Flags, Argument>({
    ...definition,
    settings: realmSettings,
    run: (given) => withRealm(given, (realm) => definition.run(realm, given)),
  });
}

type TimerInfo = Variant<BodyOf<"inspection">, "timers">["items"][number];

export async function findProcess(
  realm: Realm,
  word: string,
): Promise<{ process: ProcessInfo; state: string }> {
  const found = await realm.inspect("process", addressOf(word));
  if (!found) throw new OperatorError(`there is no process ${quoted(word)}`);
  return found;
}

export function timersOf(realm: Realm, pid: number): AsyncIterable<TimerInfo> {
  return everyItem((after) => realm.inspect("timers", { pid, after }));
}

export async function gather<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const gathered: Item[] = [];
  for await (const item of items) gathered.push(item);
  return gathered;
}
