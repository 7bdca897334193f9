import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

/**
 * A loopback TCP port that stays this process's own until it exits, so a server can be restarted on it.
 * It lies below the ephemeral range, and a UDP socket of the same number keeps other test processes off it.
 */
export async function reservePort(): Promise<number> {
  for (let attempt = 0; attempt < 200; attempt++) {
    const port = randomInt(15_000, 32_000);
    const reservation = createSocket("udp4").unref();
    try {
      await once(reservation.bind(port, "127.0.0.1"), "listening");
      const probe = createServer();
      await once(probe.listen(port, "127.0.0.1"), "listening");
      await once(probe.close(), "close");
      return port;
    } catch {
      reservation.close();
    }
  }
  throw new Error("found no free loopback port");
}
