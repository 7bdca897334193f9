import { delimiter, dirname, join } from "node:path";
import { provide } from "../infra/tools/provide.mjs";
import { installDependencies, root } from "./project.mjs";

// package.json runs this with `exec`, so that signals reach it, and last, since npm appends the user's flags.
installDependencies();
const { bundle } = await import("./bundle.mjs");
await bundle(join(root, "dist"));

if (process.argv.includes("--redis")) {
  const redis = await provide("redis-server").catch((error) => {
    console.error(error.message);
    process.exit(1);
  });
  process.env.PATH = `${dirname(redis)}${delimiter}${process.env.PATH}`;
}

// `dev` runs in this very process, so that the signals that npm passes on reach it.
process.argv.splice(2, 0, "dev");
await import("../dist/lakefront.js");
