import { positionAbove } from "#authority/replica/incarnation";
import { Damage } from "#authority/replica/replay";
import { everyStoredLog } from "#journal/every-log";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { BackupWriter } from "./backup-file.ts";
import { type LogReader, readLog } from "./log-reader.ts";
import { type PartOf, Tally } from "./parts.ts";
import { describeDamage, labelOf, withRemedy } from "./problems.ts";

export interface Backup {
  tally: Tally;
  bytes: number;
  omitted: PartOf<"omitted">[];
}

export async function backUp(store: Store, path: string, { skipDamaged = false } = {}): Promise<Backup> {
  const { id: installation, restored } = store.installation;
  const tally = new Tally();
  const omitted: Backup["omitted"] = [];
  let positionMax = restored?.position ?? 0;

  async function copy(writer: BackupWriter, reader: LogReader): Promise<void> {
    const ofLog = new Tally();
    await reader.parts((part) => {
      ofLog.take(part);
      if (part.type === "end") {
        positionMax = Math.max(positionMax, part.head.position, part.quarantine?.position ?? 0);
      }
      return writer.add(part);
    });
    tally.add(ofLog);
  }

  const bytes = await BackupWriter.create(path, async (writer) => {
    const startedAt = await store.time();
    for await (const log of everyStoredLog(store)) {
      try {
        await readLog(store, log, (reader) => writer.allOrNothing(() => copy(writer, reader)));
      } catch (error) {
        if (!(error instanceof Damage)) throw error;
        const reason = describeDamage(error);
        if (!skipDamaged) throw withRemedy(new OperatorError(`${labelOf(log)} is ${reason}`), "skipDamaged");
        const part = { type: "omitted", log, reason } as const;
        omitted.push(part);
        await writer.add(part);
      }
    }
    // The source's clock speaks for the logs that were left out, and for a restore on a machine whose own is behind.
    positionMax = Math.max(positionMax, positionAbove(Math.max(await store.time(), Date.now())));
    await writer.add({ type: "trailer", installation, startedAt, positionMax });
  });
  return { tally, bytes, omitted };
}
