import { readFileSync } from "node:fs";
import { OperatorError } from "#operator/messages";
import { type SettingsOf, setting } from "#operator/settings";

/** Which tokens a node or a gateway takes as genuine. */
export const tokenSettings = {
  authSecretFile: setting.list("A file with an HS256 secret of 32 bytes or more. Give two while rotating."),
  authJwksUrl: setting.optionalText("An identity provider's key set. Needs an issuer and an audience."),
  authIssuer: setting.optionalText("The `iss` that every token must have."),
  authAudience: setting.optionalText("The audience that every token must have."),
  authAnyAudience: setting.switch(
    "Use a key set with no audience. Only for an issuer that serves nothing else.",
  ),
  authAudienceClaim: setting.text("aud", "The claim that holds the audience, such as `client_id` or `azp`."),
  authSkewMs: setting.whole(5000, "How far an issuer's clock may be from this server's.", { min: 0 }),
  authKeyRefreshMs: setting.whole(
    30_000,
    "The least time between good fetches of the key set. A withdrawn key stops working within three times this.",
  ),
  authKeyStaleMsMax: setting.whole(
    3_600_000,
    "How long the keys last fetched stay in use while the key set cannot be fetched.",
    { min: 0 },
  ),
};
export type TokenSettings = SettingsOf<typeof tokenSettings>;

/** HS256 is only as strong as its key, which must be as long as the hash. */
const secretBytesMin = 32;

/** Space around the secret, such as the newline that an editor adds, is not part of it. */
export function readSecretFile(path: string): Uint8Array {
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
  } catch (error) {
    throw new OperatorError(`cannot read the secret file ${path} as text: ${(error as Error).message}`);
  }
  const secret = Buffer.from(text.trim());
  if (secret.length >= secretBytesMin) return secret;
  throw new OperatorError(
    `the secret in ${path} has ${secret.length} bytes and needs ${secretBytesMin}; make one with: openssl rand -hex 32`,
  );
}
