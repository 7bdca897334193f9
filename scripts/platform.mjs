import { join } from "node:path";
import { readJson, root } from "./project.mjs";

// `npm start` runs this first: before anything is installed, on any Node that can load it, and before the `exec` that
// Windows lacks.

function problem() {
  if (process.platform === "win32") {
    return "a local cluster needs Linux or macOS; on Windows, clone and run it inside WSL 2, or use infra/compose.yaml";
  }
  const least = readJson(join(root, "package.json")).engines.node.replace(">=", "");
  if (process.versions.node.localeCompare(least, "en", { numeric: true }) >= 0) return undefined;
  return `this is Node ${process.versions.node}; install Node ${least} or later`;
}

const found = problem();
if (found !== undefined) {
  console.error(`lakefront: ${found}`);
  process.exit(1);
}
