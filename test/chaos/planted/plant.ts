import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Plugin } from "esbuild";
import { root } from "../../../scripts/project.mjs";
import type { Check, Subject } from "../simulation/run.ts";

export interface Edit {
  /** From the project's root. */
  file: string;
  /** Must occur there exactly once. */
  find: string;
  put: string;
  /** For a bug that something in another file guards against. */
  also?: Edit;
}

export interface Plant extends Edit {
  name: string;
  surface: Subject;
  caughtBy: Check;
}

/** Applies an edit while bundling, and leaves the source alone. The build fails unless it took effect. */
export function planted({ file, find, put, also }: Edit): Plugin {
  return {
    name: "plant",
    setup(build) {
      const { onLoad, onEnd } = build;
      if (also) planted(also).setup(build);
      let occurrences = 0;
      onLoad({ filter: new RegExp(`${file}$`) }, async () => {
        const parts = (await readFile(join(root, file), "utf8")).split(find);
        occurrences = parts.length - 1;
        return { contents: parts.join(put), loader: "ts" };
      });
      onEnd(() => {
        const text = `the plant's target must occur once in the bundled ${file}, not ${occurrences} times: ${find}`;
        return { errors: occurrences === 1 ? [] : [{ text }] };
      });
    },
  };
}
