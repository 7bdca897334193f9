import sodium from "sodium-native";
import type { Signer } from "./signer.ts";

/** The same signatures as the portable signer's, for a small fraction of the CPU. Node only. */
export function sodiumSigner(secretKey: Uint8Array): Signer {
  const publicKey = Buffer.alloc(sodium.crypto_sign_PUBLICKEYBYTES);
  const expanded = Buffer.alloc(sodium.crypto_sign_SECRETKEYBYTES);
  const signature = Buffer.alloc(sodium.crypto_sign_BYTES);
  sodium.crypto_sign_seed_keypair(publicKey, expanded, Buffer.from(secretKey));
  return {
    publicKey: publicKey.toString("hex"),
    sign(digest) {
      sodium.crypto_sign_detached(signature, Buffer.from(digest), expanded);
      return signature.toString("hex");
    },
  };
}
