import { type SettingsOf, setting } from "#protocol/settings";

export const authSettings = {
  authSecretFile: setting.list("A file with an HS256 secret of 32 bytes or more. Give two while rotating."),
  authJwksUrl: setting.optionalText("An identity provider's key set. Needs an issuer and an audience."),
  authIssuer: setting.optionalText("The `iss` that every token must have."),
  authAudience: setting.optionalText("The `aud` that every token must have."),
  authSkewMs: setting.whole(5000, "How far an issuer's clock may be from this node's.", { min: 0 }),
  authKeyRefreshMs: setting.whole(
    30_000,
    "The least time between fetches of the key set. A withdrawn key stops working within three times this.",
  ),
};
export type AuthSettings = SettingsOf<typeof authSettings>;
