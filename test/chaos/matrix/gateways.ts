import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { SignJWT } from "jose";
import { writeKeyFile } from "#cli/realms/keys";
import { generateKey, type Realm } from "#client/node";
import { Member } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { scratchFolder } from "#harness/program";
import { action } from "#protocol/transit/authorization";

const secret = randomBytes(32).toString("hex");

export function gatewayToken(subject: string) {
  return new SignJWT({ sub: subject, gateway: ["start,await@saga/~"] })
    .setProtectedHeader({ alg: "HS256" })
    .setExpirationTime("1d")
    .sign(Buffer.from(secret));
}

/** They share a principal that may only send, and reach the realm at `url`. */
export async function startGateways(root: Realm, url: string, count: number): Promise<Member[]> {
  const { publicKey, secretKey } = generateKey();
  const grants = [{ processes: { actions: action.send, scope: { realm: {} } } }];
  const enrolled = await root.policy.enroll({ name: "gateway", publicKey, grants });
  if (enrolled.outcome !== "accepted") throw new Error(enrolled.error.message);
  const folder = scratchFolder();
  const [keyFile, secretFile] = [join(folder, "key"), join(folder, "secret")];
  await writeKeyFile(keyFile, {
    secret_key: secretKey,
    public_key: publicKey,
    realm: root.name,
    principal: enrolled.value.principal,
  });
  writeFileSync(secretFile, secret);
  const args = ["gateway", "--url", url, "--key-file", keyFile, "--auth-secret-file", secretFile];
  const starts = Array.from({ length: count }, async (_, index) => {
    const gateway = new Member(`gateway${index + 1}`, await reservePort(), args);
    await gateway.start();
    return gateway;
  });
  return Promise.all(starts);
}
