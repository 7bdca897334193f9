import type { Client } from "lakefront/client";
import { defineKind, defineWorkflow, rowsOf } from "lakefront/worker";
import { boardId } from "./schema.ts";

const volunteerWithinMs = 10_000;

const leastBusy = `
  SELECT people.id FROM people
  LEFT JOIN issues ON issues.assignee = people.id AND issues.status <> 'done'
  WHERE people.role = 'member'
  GROUP BY people.id ORDER BY count(issues.id), people.id LIMIT 1`;

/** Gives a new issue that nobody takes to the member with the fewest open ones. */
export const defineTriage = (client: Client) =>
  defineWorkflow({
    name: "triage",
    async run(ctx, id: string) {
      await ctx.sleep("wait for a volunteer", volunteerWithinMs);
      const choose = async () => (await client.board(boardId).query<{ id: string }>(leastBusy)).rows[0]?.id;
      const assignee = await ctx.run("choose", choose, { idempotent: true });
      if (assignee === undefined) return;
      const where = { id, assignee: null, status: { ne: "done" } };
      await ctx.board(boardId).batch([{ kind: "updateWhere", entity: "issues", where, set: { assignee } }]);
    },
  });

/** Sends each issue that is inserted to a process of the kind below, exactly once. */
export const subscription = {
  name: "new-issues",
  prefix: boardId,
  kind: "new-issue",
  rows: { entity: "issues", kinds: ["insert" as const] },
};

export const newIssue = defineKind({
  name: "new-issue",
  onBoardChange(turn, change) {
    for (const { id, row } of rowsOf(change)) if (!row?.assignee) turn.start("triage", turn.key, id);
    turn.retire();
  },
});
