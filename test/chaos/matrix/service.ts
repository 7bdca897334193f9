import { expect } from "vitest";
import { patience, type Rig } from "./rig.ts";

/** Every node must decline to read and to write, and to resolve: it cannot know that a key was never used. */
export async function expectNoService(
  rig: Rig,
  { board, realm, error }: { board?: string; realm?: boolean; error?: string },
) {
  for (const node of rig.cluster.nodes) {
    const calls = {
      "rows.get": { ids: [] },
      "changes.read": { after: 0 },
      "query.execute": { sql: "SELECT 1" },
      "mutate.insert": { rows: [{ id: "refused" }], idempotencyKey: "refused" },
      "mutate.resolve": { idempotencyKey: "refused", sentAt: Date.now() },
    };
    for (const [procedure, input] of board ? Object.entries(calls) : []) {
      const { outcome, body } = await node.rpc(board, procedure, input);
      expect({ procedure, outcome, error: body.error?._tag }).toEqual({
        procedure,
        outcome: "refused",
        error: error ?? "NodeUnavailable",
      });
    }
    if (!realm) continue;
    const asked = rig.rootAt(node.url, { ...patience.patient, retryForMs: 0 }).inspect("realm", {});
    await expect(asked).rejects.toMatchObject({ code: error ?? "AuthorityUnavailable" });
  }
}
