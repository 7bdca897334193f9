/** Whether a server that binds `host` can be reached only from its own machine. Any other name may be public. */
export function isLoopback(host: string): boolean {
  return host === "localhost" || host === "::1" || /^127(\.\d{1,3}){3}$/.test(host);
}
