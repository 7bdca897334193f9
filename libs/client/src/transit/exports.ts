export { action, allActions, allResourceActions, resourceAction } from "#protocol/transit/authorization";
export type { Command, CommandInput, OperationInput, RecordedOutcome } from "#protocol/transit/commands";
export type { ProcessInfo, SendReference } from "#protocol/transit/processes";
export type { CommandStore } from "./command-store.ts";
export { decodeValue, encodeValue, ValueError } from "./json-values.ts";
export type { ReadOptions, RealmRuntime } from "./link.ts";
export {
  type Accepted,
  type CommandOutcome,
  type PendingCommand,
  RealmError,
  type RealmErrorCode,
  type RealmFailure,
} from "./outcomes.ts";
export { everyItem } from "./pages.ts";
export type { Enrolment, GrantInput, Policy, PolicyChangeInput, Rights } from "./policy.ts";
export type {
  AwaitOptions,
  CallOutcome,
  KindContract,
  Process,
  SendOptions,
  SendOutcome,
  SendResult,
  When,
} from "./process.ts";
export type { Realm, RealmOptions, SessionOptions } from "./realm.ts";
export type { Block, Contents, Resource, Snapshot } from "./resource.ts";
export type { Recovered } from "./sequencer.ts";
export { generateKey, type Signer } from "./signer.ts";
