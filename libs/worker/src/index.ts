export * from "./bridges/exports.ts";
export { type CommandFolder, openCommandFolder } from "./command-folder.ts";
export {
  defineEffect,
  type Effect,
  type EffectAttempt,
  type EffectDefinition,
  EffectFailed,
  type EffectOutcome,
} from "./effects/effect.ts";
export { connectWithKeyFile, type KeyFileOptions } from "./key-file.ts";
export { type BoardRejection, defineKind, type Kind, type KindDefinition, type Undelivered } from "./kind.ts";
export type { WorkerProblem } from "./problems.ts";
export type { TurnBoard, TurnEntity } from "./turns/board.ts";
export type { TurnResource } from "./turns/resource.ts";
export type { Turn } from "./turns/turn.ts";
export { startWorker, type Worker, type WorkerOptions } from "./worker.ts";
