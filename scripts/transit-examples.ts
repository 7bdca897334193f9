import { describeBlock } from "#protocol/transit/blocks";
import type { CommandInput } from "#protocol/transit/commands";
import type { QueryKindInput } from "#protocol/transit/queries";

// The messages of the golden vectors. Most leave their defaults out, so that the vectors pin those too.

const named = { named: { kind: "account", key: "alice" } };
const key = "2543b92ff1095511476adc8369db6ddc933665a11978dda1404ee1066ca9559d";
const value = "7b7d";
const nonce = "000102030405060708090a0b0c0d0e0f";
const stop = { cause: "operator", detail: "" } as const;
const resource = "files";
const run = { kind: "trip", key: "t-81", value };
const limit = { key: "acme", rate: { count: 10, per_ms: 1000 } };

export const exampleBlocks = [Uint8Array.of(0x00, 0xff, 0x80), new Uint8Array()];

export const exampleCommands: Record<string, CommandInput> = {
  fence: { fence: {} },
  spawn: { spawn: { kind: "account" } },
  "spawn, every field": {
    spawn: { nonce, expires: { after_ms: 60_000 }, owner: 0, state: "", key: "alice", kind: "account" },
  },
  initialize: { initialize: { pid: 7, state: value } },
  send: { send: { to: named, value } },
  "send, deduplicated": {
    send: { to: { pid: 7 }, value: "", deduplication: { key: "order-1", sent_at: 1_800_000_000_000 }, nonce },
  },
  "send, to a key in several scripts": {
    send: { to: { named: { kind: "a/b", key: 'é e\u0301 名 😀 "\\/<>&\u007f\u2028' } }, value },
  },
  send_existing: { send_existing: { to: named, value } },
  stage_blocks: { stage_blocks: { blocks: exampleBlocks.map(describeBlock) } },
  defer: { defer: { effect: { output: 9 }, attempt: 1, after_ms: 500, error: "timed out" } },
  decline: { decline: { output: 9, attempts: 0, after_ms: 5000 } },
  conclude: { conclude: { effect: { step: { pid: 7, step: "pay#1" } }, attempt: 1, status: "ok", value } },
  cancel_effects: { cancel_effects: { pid: 7 } },
  expedite: { expedite: { pid: 7 } },
  start: { start: { ...run, labels: [{ name: "tenant", value: "acme" }], sent_at: 1_800_000_000_000 } },
  cancel: { cancel: { run: named } },
  advance: {
    advance: {
      ...{ pid: 7, revision: 0, generation: 0, at: 1_800_000_000_000, inputs: 1 },
      ends: [{ step: "pay#1", attempt: 1, status: "ok", value }],
      begins: [
        { effect: { idempotent: true, attempt: false, timeout_ms: 30_000, shielded: false, limit } },
        { child: { ...run, detached: false } },
        { board: { board: "acme", mutation: value } },
        { send: { to: named, value, existing: true } },
      ].map((action, index) => ({ step: `next#${index + 1}`, note: "{}", action })),
      finish: { status: "completed", value, keep_ms: 86_400_000 },
    },
  },
  "advance, with a shielded child": {
    advance: {
      ...{ pid: 7, revision: 0, generation: 0, at: 1_800_000_000_000, inputs: 1 },
      begins: [{ step: "refund#1", note: "{}", action: { shielded_child: run } }],
    },
  },
  "turn, with the outputs of flow control, runs and versions": {
    turn: {
      ...{ pid: 7, revision: 0, input: 1 },
      outputs: [
        { send_existing: { to: named, value } },
        { limited_effect: { name: "charge", value, idempotent: true, limit } },
        { cancel_effects: {} },
        { start: run },
        { version: 2 },
      ],
    },
  },
  "acknowledge, with a receipt": { acknowledge: { output: 9, result: { receipt: { seq: 3, value } } } },
  own: { own: { pid: 7, generation: 0 } },
  suspend: { suspend: { pid: 7 } },
  resume: { resume: { pid: 7, revision: 1 } },
  retry: { retry: { pid: 7 } },
  skip: { skip: { pid: 7 } },
  retire: { retire: { pid: Number.MAX_SAFE_INTEGER } },
  set_timer: { set_timer: { to: named, name: "remind", due: { at: 1_800_000_000_000 }, value } },
  cancel_timer: { cancel_timer: { to: named, name: "remind" } },
  presence: { presence: { group: "bank", member: "w1" } },
  turn: { turn: { pid: 7, revision: 0, input: 1 } },
  "turn, every field": {
    turn: {
      retire: true,
      pid: 7,
      revision: 3,
      input: 4,
      generation: 1,
      follows: 9,
      state: value,
      reply: "",
      outputs: [
        { send: { to: named, value } },
        { effect: { name: "charge", value } },
        { board: { board: "shop", mutation: value } },
        { timer: { name: "late", due: { after_ms: 0 }, value } },
        { cancel_timer: { name: "early" } },
      ],
      expects: [{ resource, revision: 2 }],
      writes: [
        { resource, key: "a", value },
        { resource, key: "b" },
      ],
      blocks: [
        ...exampleBlocks.map((bytes, index) => ({
          resource,
          key: `${index}`,
          descriptor: describeBlock(bytes),
        })),
        { resource, key: "gone" },
      ],
    },
  },
  "fail, with control characters": {
    fail: { pid: 7, revision: 0, input: 1, reason: "a\b\t\n\f\r\u0000\u001b\u001fz" },
  },
  deliver: { deliver: 12 },
  attempt: { attempt: { output: 12, attempt: 1 } },
  "complete, ok": { complete: { output: 12, attempt: 1, result: { ok: value } } },
  "complete, failed": { complete: { output: 12, attempt: 1, result: { failed: "" } } },
  "complete, unknown": { complete: { output: 12, attempt: 2, result: { unknown: {} } } },
  create_resource: { create_resource: { resource } },
  delete_resource: { delete_resource: { resource } },
  write: { write: { writes: [{ resource, key: "a", value }] } },
  associate: { associate: { resource, pid: 7 } },
  retain: { retain: { resource, view: "v1" } },
  release: { release: { resource, view: "v1" } },
  "acknowledge, applied": { acknowledge: { output: 12, result: { applied: {} } } },
  "acknowledge, rejected": { acknowledge: { output: 12, result: { rejected: { error: value } } } },
  "acknowledge, unknown": { acknowledge: { output: 12, result: { unknown: {} } } },
  subscribe: { subscribe: { name: "orders", prefix: "shop_", kind: "order" } },
  "subscribe, by rows": {
    subscribe: { name: "orders", prefix: "", kind: "order", rows: { entity: "orders" } },
  },
  unsubscribe: { unsubscribe: { name: "orders" } },
  feed: { feed: { subscription: "orders", board: "shop_1", previous: 0, seq: 1, value } },
  "stop_bridge, writes": {
    stop_bridge: {
      bridge: { writes: { board: "shop" } },
      stop,
      seen: { write: { output: 12, previous: null } },
    },
  },
  "stop_bridge, subscription": {
    stop_bridge: {
      bridge: { subscription: { name: "orders" } },
      stop,
      seen: { cursor: { epoch: 5, seq: 0 } },
    },
  },
  forget_cursor: { forget_cursor: { output: 12 } },
  resume_bridge: { resume_bridge: { bridge: { writes: {} } } },
  batch: { batch: { items: [{ send: { to: named, value } }, { deliver: 12 }], nonce } },
  "authorization, stage": {
    authorization: {
      stage: {
        id: "p1",
        revision: 0,
        changes: [
          {
            define_role: {
              role: "teller",
              grants: [
                { processes: { actions: 16, scope: { realm: {} } } },
                { processes: { actions: 8, scope: { pids: [9, 7] } } },
                { processes: { actions: 4, scope: { kind: { kind: "account" } } } },
                { resources: { actions: 2, scope: { name: resource } } },
                { resources: { actions: 1, scope: { prefix: "" } } },
              ],
            },
          },
          { enroll: { name: "till", key } },
          { bind_key: { principal: 5, key } },
          { unbind_key: { principal: 5, key } },
          { assign: { principal: 5, role: "teller" } },
          { unassign: { principal: 5, role: "teller" } },
          { remove_principal: { principal: 5 } },
          { remove_role: { role: "teller" } },
          { set_clock: {} },
          { set_maintenance: { enabled: false } },
        ],
      },
    },
  },
  "authorization, publish": { authorization: { publish: { id: "p1" } } },
  "authorization, abandon": { authorization: { abandon: { id: "p1" } } },
  open_session: { open_session: { key } },
  close_session: { close_session: {} },
  maintain: { maintain: {} },
};

export const exampleQueries: Record<string, QueryKindInput> = {
  outcome: { outcome: { sequence: 1 } },
  process: { process: 7 },
  inputs: { inputs: { pid: 7 } },
  runnable: { runnable: {} },
  "runnable, every field": {
    runnable: {
      limit: 256,
      after: "account\u0000alice\u000000000000007",
      inputs: 8,
      except: [9, 7],
      share: { count: 2, index: 1 },
      kinds: ["account"],
    },
  },
  replies: { replies: { sends: [{ sent: { sequence: 1 } }, { input: { pid: 7, number: 1 } }] } },
  "replies, at a position": { replies: { sends: [{ input_at: { pid: 7, number: 1, position: 12 } }] } },
  "replies, of a run": { replies: { sends: [{ run: { kind: "trip", key: "t-81" } }] } },
  effects_at: { effects_at: { version: 2 } },
  runnable_at: { runnable_at: { version: 2 } },
  effects: { effects: {} },
  pending_effects: { pending_effects: {} },
  attempts: {
    attempts: {
      attempts: [
        { effect: { output: 9 }, attempt: 1 },
        { effect: { step: { pid: 7, step: "pay#1" } }, attempt: 2 },
      ],
    },
  },
  run: { run: named },
  runs: { runs: {} },
  history: { history: { pid: 7 } },
  value_blocks: { value_blocks: { digests: [key] } },
  "inspection, stuck": { inspection: { stuck: {} } },
  "inspection, dead_letters": { inspection: { dead_letters: {} } },
  workers: { workers: { group: "bank" } },
  delivery: { delivery: {} },
  outputs: { outputs: {} },
  "inspection, realm": { inspection: { realm: {} } },
  "inspection, process": { inspection: { process: named } },
  "inspection, processes": { inspection: { processes: {} } },
  "inspection, outputs": { inspection: { outputs: { pid: 7 } } },
  "inspection, timers": { inspection: { timers: { pid: 7 } } },
  "authorization, identity": { authorization: { identity: {} } },
  "authorization, decision": { authorization: { decision: {} } },
  "authorization, decision of a PID": { authorization: { decision: { principal: 5, process: { pid: 7 } } } },
  "authorization, principals": { authorization: { principals: {} } },
  "authorization, roles": { authorization: { roles: {} } },
  "authorization, proposals": { authorization: { proposals: {} } },
  resources: { resources: {} },
  resource: { resource },
  views: { views: { resource } },
  "associations, of a resource": { associations: { of: { resource } } },
  "associations, of a process": { associations: { of: { pid: 7 } } },
  entries: { entries: { resource } },
  block_entries: { block_entries: { resource, view: "v1", keys: ["b", "a"] } },
  open_snapshot: { open_snapshot: { id: "s1", resources: [resource] } },
  snapshot_read: { snapshot_read: { id: "s1", resource } },
  close_snapshot: { close_snapshot: { id: "s1" } },
  subscriptions: { subscriptions: {} },
  cursors: { cursors: { subscription: "orders" } },
  stopped_writes: { stopped_writes: {} },
  retired_cursors: { retired_cursors: {} },
};
