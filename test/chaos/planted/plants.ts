import type { Check, Subject } from "../simulation/run.ts";
import type { Edit, Plant } from "./plant.ts";

function plant(bug: string, caughtBy: Partial<Record<Subject, Check>>, edit: Edit): Plant[] {
  return Object.entries(caughtBy).map(([surface, check]) => ({
    name: `${surface}: ${bug}`,
    surface: surface as Subject,
    caughtBy: check,
    ...edit,
  }));
}

const falselyRejected = { boards: "falsely rejected", realms: "falsely rejected" } as const;

export const plants: Plant[] = [
  plant(
    "the client reports a timeout as a rejection",
    { boards: "falsely rejected" },
    {
      file: "libs/client/src/board/replies.ts",
      find: 'if (delivery.kind === "lost") return inDoubt(',
      put: 'if (delivery.kind === "lost") return { ...inDoubt(""), outcome: "refused" }; void (',
    },
  ),
  plant(
    "the client reports a timeout as a rejection",
    { realms: "falsely rejected" },
    {
      file: "libs/client/src/transit/responses.ts",
      find: 'delivery.kind === "unsent" ? "refused" : "uncertain"',
      put: '"refused"',
    },
  ),
  plant("the router reports a timeout as a refusal", falselyRejected, {
    file: "apps/router/src/policy/evidence.ts",
    find: 'if (result.kind === "unsent") return;',
    put: 'if (result.kind !== "reply") return;',
  }),
  plant("a node reports a timeout of the journal as a refusal", falselyRejected, {
    file: "libs/authority/src/replica/commit.ts",
    find: "inDoubt = true;",
    put: 'return refusal("unavailable", "the journal timed out");',
  }),
  plant(
    "an unmarked write is hedged",
    { boards: "doubled" },
    {
      file: "apps/router/src/policy/race.ts",
      find: 'plan.effect !== "unmarkedWrite" && ',
      put: "",
    },
  ),
  plant(
    "a rejection is not journaled",
    { boards: "falsely rejected" },
    {
      file: "libs/authority/src/board/decide.ts",
      find: "error: verdict.error }, record,",
      put: "error: verdict.error },",
    },
  ),
  plant(
    "a rejection is not journaled",
    { realms: "falsely rejected" },
    {
      file: "libs/authority/src/realm/decide.ts",
      find: ' && transitErrors[reply.err].label === "refused"',
      put: "",
    },
  ),
  plant("a hedge's refusal wins while its twin is in flight", falselyRejected, {
    file: "apps/router/src/policy/race.ts",
    find: 'result.kind === "reply" && result.reply.label === "settled"',
    put: 'result.kind === "reply" && (result.reply.label === "settled" || this.#flying.length > 0)',
  }),
  plant(
    "a reply is sent before its write is durable",
    { boards: "lost", realms: "lost" },
    {
      file: "libs/authority/src/replica/round.ts",
      find: "const toSeal = ",
      put: "settle(pending); const toSeal = ",
    },
  ),
  plant(
    "a read does not confirm the head",
    { boards: "out of time", realms: "out of time" },
    {
      file: "libs/authority/src/replica/replica.ts",
      find: "if (this.#admit(finish)) this.#readers.push(finish);",
      put: 'if (this.#admit(finish)) this.#follower.loaded ? finish({ kind: "settled", reply: this.cached }) : this.#readers.push(finish);',
    },
  ),
  plant(
    "the router skips a change when it moves a watch",
    { boards: "broken watch" },
    {
      file: "apps/router/src/streams/watch.ts",
      find: "if (!repeatsOpening) news.push(block.bytes);",
      put: `if (repeatsOpening) this.moved = true;
        else if (this.moved && block.event === "change") this.moved = false;
        else news.push(block.bytes);`,
    },
  ),
  plant(
    "a node skips a change when a watch resumes",
    { boards: "broken watch" },
    {
      file: "apps/node/src/boards/feed.ts",
      find: "seq <= position",
      put: "seq <= position + 1",
    },
  ),
  plant(
    "keys are lost at a checkpoint",
    { boards: "doubled", realms: "doubled" },
    {
      file: "libs/state/src/manifest.ts",
      find: "if (count === 0 ||",
      put: "if (count === 0 || /^(keys|deduplication)/.test(name) ||",
    },
  ),
  plant(
    "an expired key is taken as new",
    { boards: "doubled", realms: "doubled" },
    { file: "libs/authority/src/key-window.ts", find: '? "forgotten" : "new"', put: '? "new" : "new"' },
  ),
  plant(
    "a node takes its own lost append for a rival's",
    { boards: "doubled" },
    {
      file: "libs/authority/src/replica/commit.ts",
      find: "occupant?.id === entry.id",
      put: "false",
    },
  ),
  plant(
    "a forgotten sequence is reported as rejected",
    { realms: "falsely rejected" },
    {
      file: "libs/authority/src/realm/decide.ts",
      find: 'failed("HistoryReclaimed")',
      put: 'failed("ConflictingRetry")',
    },
  ),
  plant(
    "an unreadable block is taken as absent",
    { boards: "falsely rejected", realms: "groundless rejection" },
    {
      file: "libs/storage/src/hold.ts",
      find: "await this.#loader.blocks([piece], true);",
      put: `await this.#loader.blocks([piece], true).catch(() => []);
        if (!loaded) return group.forEach((lookups) => this.#pinAnswer(lookups.shift(), null));`,
      also: {
        file: "libs/storage/src/loader.ts",
        find: "length <= wholeSegment.lengthMax",
        put: "false",
      },
    },
  ),
  plant(
    "the journal is trimmed before the manifest is committed",
    { boards: "log stopped", realms: "log stopped" },
    {
      file: "libs/authority/src/replica/flusher.ts",
      find: "const isCommitted =",
      put: "await store.journal.trim(upload.storage.log, position - 1); const isCommitted =",
      also: {
        file: "libs/journal/src/embedded/checkpoints.ts",
        find: "Math.min(through, state.checkpointPosition)",
        put: "through",
      },
    },
  ),
  plant(
    "a live object is collected",
    { boards: "object lost", realms: "object lost" },
    {
      file: "libs/storage/src/checkpoint.ts",
      find: "...history.map(({ object }) => object),",
      put: "",
    },
  ),
  plant(
    "an upload from before a collection is committed",
    { boards: "object lost", realms: "object lost" },
    { file: "libs/storage/src/committer.ts", find: "upload.epoch >= (pointer?.floor ?? 0)", put: "true" },
  ),
  plant(
    "a commit in doubt has its objects deleted",
    { boards: "object lost", realms: "object lost" },
    {
      file: "libs/storage/src/committer.ts",
      find: "advance?.takenBlobs))",
      put: "advance?.takenBlobs).catch(() => false))",
    },
  ),
  plant(
    "keys are lost at a drop",
    { boards: "changed answer" },
    {
      file: "libs/authority/src/board/identities.ts",
      find: "state.clear(rejections);",
      put: "for (const each of [rejections, keys, keysByAge]) state.clear(each);",
    },
  ),
  plant(
    "a drop is acknowledged before its rows are erased",
    { boards: "not erased" },
    { file: "apps/node/src/boards/writes.ts", find: "(await request.replica.erase())", put: "true" },
  ),
  plant(
    "a unique index is checked only against the rows of the same step",
    { rules: "duplicate" },
    {
      file: "libs/authority/src/board/indexes.ts",
      find: "index.unique ? tx.get(",
      put: "index.unique && tx.hasWritten(entries, key) ? tx.get(",
    },
  ),
  plant(
    "a row that others refer to can be deleted",
    { rules: "orphan" },
    { file: "libs/authority/src/board/row-writer.ts", find: 'link.onDelete === "restrict"', put: "false" },
  ),
  plant(
    "a check misses a row that has left its range",
    { rules: "stale range" },
    {
      file: "libs/authority/src/board/checks.ts",
      find: "...written.get(id), ...before",
      put: "...before, ...written.get(id)",
    },
  ),
  plant(
    "a check misses the write just after its watermark",
    { rules: "stale range" },
    { file: "libs/authority/src/board/checks.ts", find: "._seq > since", put: "._seq > since + 1" },
  ),
  plant(
    "a job misses a write to the last row that it has taken",
    { rules: "wrong read" },
    { file: "libs/authority/src/board/job.ts", find: "id <= after", put: "id < after" },
  ),
  plant(
    "a later copy gets a receipt without its values",
    { rules: "wrong values" },
    {
      file: "libs/authority/src/board/identities.ts",
      find: 'hasValues: marks[0] === "v"',
      put: "hasValues: false",
    },
  ),
  plant(
    "a key is closed while its job is under way",
    { rules: "internal failure" },
    {
      file: "libs/authority/src/board/decide.ts",
      find: "if (waiting) return",
      put: 'if (waiting && procedure !== "mutate.resolve") return',
    },
  ),
].flat();
