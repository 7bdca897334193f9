/** The rule for board ids and realm names. Names that differ in case are different. */
export const logNamePattern = /^[A-Za-z0-9_]{1,64}$/u;

export function isLogName(name: string): boolean {
  return logNamePattern.test(name);
}
