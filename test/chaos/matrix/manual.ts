import { readFileSync } from "node:fs";
import { join } from "node:path";

/** The lines of code in a section of the manual, without comments. */
export function recipeOf(heading: string, file = "journal.md"): string[] {
  const page = readFileSync(join(import.meta.dirname, "../../../docs", file), "utf8");
  const section = page.split(/^## /m).find((part) => part.startsWith(`${heading}\n`)) ?? "";
  return Array.from(section.matchAll(/^```\w*\n([^`]*)```/gm), (block) => block[1].split("\n"))
    .flat()
    .map((line) => line.replace(/#.*/, "").trim())
    .filter(Boolean);
}

/** What a recipe gives a command besides the first `skipped` words. */
export function wordsAfter(recipe: string[], command: string, skipped: number): string[] {
  const line = recipe.find((candidate) => candidate.startsWith(command));
  if (!line) throw new Error(`the manual no longer shows \`${command}\``);
  return line.split(/\s+/).slice(skipped);
}

export function schemeAndFlags(recipe: string[]) {
  const [url, ...flags] = wordsAfter(recipe, "lakefront init --journal", 3);
  return { scheme: url.slice(0, url.indexOf("//")), flags };
}
