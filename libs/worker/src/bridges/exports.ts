export { type BridgeOptions, type RunningBridge, startBridge } from "./bridge.ts";
export { type RowChange, rowsOf } from "./changes.ts";
export { BridgeStopped } from "./stops.ts";
