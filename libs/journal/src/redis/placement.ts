import type { Endpoint } from "../address.ts";

export function sameEndpoint(a: Endpoint, b: Endpoint): boolean {
  return a.host === b.host && a.port === b.port;
}

/** Which server has each bucket, as far as a cluster's redirections have told. Any member can redirect. */
export class Placement {
  private readonly owners = new Map<number, Endpoint>();
  private guide: Endpoint;

  constructor(private readonly seeds: readonly Endpoint[]) {
    this.guide = seeds[0] as Endpoint;
  }

  endpointOf(bucket: number): Endpoint {
    return this.owners.get(bucket) ?? this.guide;
  }

  learn(bucket: number, owner: Endpoint): void {
    this.owners.set(bucket, owner);
  }

  /** Forgets what a lost server had. Answers false unless there is a member to ask that is not in `lost`. */
  avoid(lost: readonly Endpoint[]): boolean {
    const isLost = (endpoint: Endpoint): boolean => lost.some((each) => sameEndpoint(each, endpoint));
    const other = [this.guide, ...this.owners.values(), ...this.seeds].find((member) => !isLost(member));
    if (!other) return false;
    this.guide = other;
    for (const [bucket, owner] of this.owners) if (isLost(owner)) this.owners.delete(bucket);
    return true;
  }

  /** One of `buckets` for each server that has any. */
  oneForEachServer(buckets: readonly number[]): number[] {
    const byServer = new Map<string, number>();
    for (const bucket of buckets) {
      const { host, port } = this.endpointOf(bucket);
      byServer.set(`${host} ${port}`, bucket);
    }
    return [...byServer.values()];
  }
}
