import { type SettingsOf, setting } from "#operator/settings";
import { tokenSettings } from "#server/tokens/settings";

/** Where a token says what it may do on boards. `lakefront token` writes by the same settings. */
export const claimSettings = {
  authBoardsClaim: setting.text("boards", "The claim that holds a token's boards. `a.b` is `b` inside `a`."),
  authVerbsClaim: setting.text("verbs", "The claim that holds a token's verbs, such as `scope`."),
  authVerbPrefix: setting.optionalText("What comes before each verb in that claim, such as `lakefront/`."),
};
export const authSettings = { ...tokenSettings, ...claimSettings };
export type AuthSettings = SettingsOf<typeof authSettings>;
