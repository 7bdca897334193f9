import type { Journal, LogKind } from "#journal/journal";

/** The later of two clocks. One that is behind would put a new incarnation among positions already issued. */
export async function latestTime(journal: Journal): Promise<number> {
  return Math.max(await journal.time(), Date.now());
}

const consequences: Record<LogKind, string[]> = {
  board: [
    "Boards: watchers are told to resync, and a retry of an unknown older key gets HistoryReclaimed.",
    "A board that was dropped in the lost history is back: drop it again.",
  ],
  realm: [
    "Realms: revocations may have been rewound. Revoke again every key, role and grant that was revoked in the lost history.",
    "Effects in flight are now unknown, and bridges are stopped until you resume them.",
  ],
};

/** What an operator must know once logs of these kinds have gone on without part of their history. */
export function consequencesFor(kinds: ReadonlySet<LogKind>): string[] {
  return [...kinds].flatMap((kind) => consequences[kind]);
}
