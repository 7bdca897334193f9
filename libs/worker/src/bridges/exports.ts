export { type BridgeOptions, type RunningBridge, startBridge } from "./bridge.ts";
export { type RowChange, rowsOf } from "./rows.ts";
export { BridgeStopped } from "./stops.ts";
