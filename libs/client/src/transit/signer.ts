import { getPublicKey, hashes, sign } from "@noble/ed25519";
import { sha512 } from "@noble/hashes/sha2.js";
import { bytesToHex, hexToBytes, randomBytes } from "@noble/hashes/utils.js";

/** An Ed25519 key. Keys and signatures are lowercase hex. */
export interface Signer {
  readonly publicKey: string;
  sign(digest: Uint8Array): string;
}

/** What signing takes from its surroundings, so that a simulation can stand in for them. */
export interface Cryptography {
  signerOf(secretKey: Uint8Array): Signer;
  /** For nonces and session keys, so nobody may be able to predict them. */
  randomBytes(length: number): Uint8Array;
}

export const secretKeyBytes = 32;

export const portableCryptography: Cryptography = {
  signerOf(secretKey) {
    hashes.sha512 ??= sha512;
    return {
      publicKey: bytesToHex(getPublicKey(secretKey)),
      sign: (digest) => bytesToHex(sign(digest, secretKey)),
    };
  },
  randomBytes,
};

export function readSecretKey(hex: string): Uint8Array {
  if (!/^[0-9a-f]{64}$/.test(hex)) throw new TypeError("a secret key is 64 lowercase hex digits");
  return hexToBytes(hex);
}

export function generateKey(): { secretKey: string; publicKey: string } {
  const secretKey = randomBytes(secretKeyBytes);
  return { secretKey: bytesToHex(secretKey), publicKey: portableCryptography.signerOf(secretKey).publicKey };
}
