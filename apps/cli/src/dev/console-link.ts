import { SignJWT } from "jose";
import { readSecretFile } from "#server/tokens/settings";
import { devRealm, readKeyFile } from "../realms/keys.ts";
import type { LocalCluster } from "./local-cluster.ts";

const tokenLifetime = "12h";

/** The credentials are in the fragment, which a browser sends to no server and the page removes at once. */
export async function consoleLink({ url, realm }: LocalCluster, secretFile?: string): Promise<string> {
  const fragment = new URLSearchParams();
  const key = "keyFile" in realm ? await readKeyFile(realm.keyFile) : undefined;
  if (key) {
    fragment.set("realm", devRealm);
    fragment.set("key", key.secret_key);
  }
  if (secretFile !== undefined) {
    const token = new SignJWT({ sub: "console", boards: "*", verbs: ["read", "write", "admin"] })
      .setProtectedHeader({ alg: "HS256", typ: "JWT" })
      .setExpirationTime(tokenLifetime);
    fragment.set("token", await token.sign(readSecretFile(secretFile)));
  }
  return `${url}/console${fragment.size > 0 ? `#${fragment}` : ""}`;
}
