import { expect } from "vitest";
import { patience, type Rig } from "./rig.ts";

/** Every node must decline to read and to write, and to resolve: it cannot know that a key was never used. */
export async function expectNoService(rig: Rig, board: string, error?: string) {
  const calls = {
    "rows.get": { ids: [] },
    "changes.read": { after: 0 },
    "query.execute": { sql: "SELECT 1" },
    "mutate.insert": { rows: [{ id: "refused" }], idempotencyKey: "refused" },
    "mutate.resolve": { idempotencyKey: "refused", sentAt: Date.now() },
  };
  const asked = rig.cluster.nodes.flatMap((node) => [
    ...Object.entries(calls).map(async ([procedure, input]) => {
      const { outcome, body } = await node.rpc(board, procedure, input);
      expect({ procedure, outcome, error: body.error?._tag }).toEqual({
        procedure,
        outcome: "refused",
        error: error ?? "NodeUnavailable",
      });
    }),
    expect(
      rig.rootAt(node.url, { ...patience.patient, retryForMs: 0 }).inspect("realm", {}),
    ).rejects.toMatchObject({ code: error ?? "AuthorityUnavailable" }),
  ]);
  await Promise.all(asked);
}
