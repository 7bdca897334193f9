import { readFileSync } from "node:fs";
import type { ConnectionOptions } from "node:tls";
import type { JournalSettings } from "./settings.ts";

/** Undefined if the URL does not ask for TLS. `howToAsk` completes the error for certificates that would go unused. */
export function certificatesOf(
  { tls }: { tls: boolean },
  { journalCaFile, journalCertFile, journalKeyFile }: JournalSettings,
  howToAsk: string,
): ConnectionOptions | undefined {
  if (!tls && (journalCaFile ?? journalCertFile) !== undefined)
    throw new Error(`certificates are given, but the URL does not ask for TLS: ${howToAsk}`);
  if (!tls) return undefined;
  const [ca, cert, key] = [journalCaFile, journalCertFile, journalKeyFile].map((file) =>
    file === undefined ? undefined : readFileSync(file),
  );
  return { ca, cert, key };
}
