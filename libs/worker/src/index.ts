export { type BridgeOptions, type RunningBridge, startBridge } from "./bridges/bridge.ts";
export { type RowChange, rowsOf } from "./bridges/parts.ts";
export { BridgeStopped } from "./bridges/stops.ts";
export { type CommandFolder, openCommandFolder } from "./command-folder.ts";
export type { WorkerProblem } from "./context.ts";
export {
  defineEffect,
  type Effect,
  type EffectAttempt,
  type EffectDefinition,
  EffectFailed,
  type EffectOutcome,
} from "./effects/effect.ts";
export type { Limit } from "./effects/limit.ts";
export { RetryAfter, type RetryOptions } from "./effects/retries.ts";
export {
  type Callback,
  type CallbackOptions,
  type Callbacks,
  createCallbacks,
  type Webhook,
} from "./gateway/callbacks.ts";
export { createGateway, type Gateway, type GatewayOptions } from "./gateway/gateway.ts";
export { connectWithKeyFile, type KeyFileOptions } from "./key-file.ts";
export { type BoardRejection, defineKind, type Kind, type KindDefinition, type Undelivered } from "./kind.ts";
export type { Turn, TurnBoard, TurnEntity, TurnResource } from "./turns/turn.ts";
export { startWorker, type Worker, type WorkerOptions } from "./worker.ts";
export type {
  BoardStepOutcome,
  CancelOptions,
  ChildOptions,
  StepOptions,
  WorkflowContext,
} from "./workflows/context.ts";
export { Cancelled, StepFailed, StepUnknown } from "./workflows/errors.ts";
export { nextCronTime } from "./workflows/schedules.ts";
export type { StepWork } from "./workflows/step-work.ts";
export { defineWorkflow, type Workflow, type WorkflowDefinition } from "./workflows/workflow.ts";
