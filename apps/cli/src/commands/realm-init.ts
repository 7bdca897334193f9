import { journalSettings } from "#journal/open";
import { setting } from "#protocol/settings";
import { defineCommand } from "../command.ts";
import { initRealm } from "../realms/operator.ts";

export const command = defineCommand({
  flags: {
    realm: setting.requiredText("The new realm's name."),
    rootKey: setting.requiredText("The public key of principal 0, in hex, as `lakefront keygen` prints it."),
    clockErrorMsMax: setting.optionalWhole(
      "Allow timers and finite lifetimes, on a clock that is wrong by at most this much.",
    ),
  },
  settings: journalSettings,
  async run({ realm, rootKey, clockErrorMsMax = null, ...settings }) {
    const outcome = await initRealm(settings, { realm, rootKey, clockErrorMsMax });
    console.log(outcome === "created" ? `Created realm ${realm}` : `Kept realm ${realm} as it was`);
  },
});
