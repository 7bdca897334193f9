import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";

export const loopback = "127.0.0.1";

/** Returns `port` if it is free on loopback, or any free port for 0. Throws EADDRINUSE otherwise. */
export async function freePort(port = 0): Promise<number> {
  const probe = createServer().listen(port, loopback);
  await once(probe, "listening");
  const address = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return address.port;
}
