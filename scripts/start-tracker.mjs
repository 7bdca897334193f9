import { join } from "node:path";
import { installDependencies, root } from "./project.mjs";

// As in start.mjs, the example runs in this very process, so that the signals that npm passes on reach it.
installDependencies();
const { bundle } = await import("./bundle.mjs");
await bundle(join(root, "dist"));
await import("tsx");
await import("../examples/tracker/start.ts");
