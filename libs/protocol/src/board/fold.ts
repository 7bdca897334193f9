// Apart from the schemas, so that a SQL engine starts without loading them.

/** SQL identifiers ignore ASCII case, so two names with one fold cannot stand side by side. */
export function foldName(text: string): string {
  return text.replace(/[A-Z]+/g, (upper) => upper.toLowerCase());
}
