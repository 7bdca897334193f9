import { RealmError } from "#client/transit/outcomes";
import { intakeLimits, type Work } from "./intake.ts";
import type { Shift } from "./shift.ts";

/** Another courier got there first, or has an earlier message in hand, or the inbox has just filled. */
const raced = new Set(["OutputNotFound", "OutOfOrder", "InboxFull"]);

/** Admits the messages that wait for processes of one kind. They join batches in the order that they are listed. */
export function deliveries(shift: Shift, kind: string): Work<number> {
  return {
    what: `messages to ${kind}`,
    tasksMax: intakeLimits.tasksMax,
    async poll(selection, options) {
      const { body } = await shift.realm.query("outputs", { kinds: [kind], ...selection }, options);
      return { ...body, items: body.items.flatMap((item) => ("message" in item ? item.message.id : [])) };
    },
    idOf: (id) => id,
    async handle(id) {
      const delivered = await shift.realm.operate({ deliver: id });
      if (delivered.outcome !== "accepted" && !raced.has(delivered.error.code)) {
        throw new RealmError(delivered.error);
      }
    },
  };
}
