import { join } from "node:path";
import { installDependencies, root } from "./project.mjs";

installDependencies();
const { bundle } = await import("./bundle.mjs");
await bundle(join(root, "dist"));

// `dev` runs in this very process, so that the signals that npm passes on reach it.
process.argv.splice(2, 0, "dev");
await import("../dist/lakefront.js");
