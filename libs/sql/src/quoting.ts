export function quoteName(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function quoteText(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}

/** A name with a catalog and a schema cannot be taken for a common table expression. */
export function viewPath(name: string): string {
  return `temp.main.${quoteName(name)}`;
}
