import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** The npm packages and the source files that loading one file of a build loads with it. */
export function loadedWith(dist: string, entry: string) {
  const files = new Set([entry]);
  const packages = new Set<string>();
  const sources = new Set<string>();
  for (const file of files) {
    const code = readFileSync(join(dist, file), "utf8");
    for (const [, name] of code.matchAll(/^(?:import|import .*|export .*|\} from) ?"([^"]+)";$/gm)) {
      if (name.startsWith(".")) files.add(join(dirname(file), name));
      else packages.add(name);
    }
    for (const [, path] of code.matchAll(/^\/\/ ((?:apps|libs)\/\S+)$/gm)) sources.add(path);
  }
  return { packages: [...packages], sources: [...sources] };
}
