/** FNV-1a. Routers of different releases must agree on placement, so neither function here may change. */
export function hashName(name: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < name.length; index++) {
    hash = Math.imul(hash ^ name.charCodeAt(index), 0x01000193);
  }
  return hash;
}

/**
 * A node's rendezvous score for a log: the highest serves it, and a node that leaves moves only its own logs.
 * MurmurHash3's finaliser spreads names that differ in one character.
 */
export function score(logHash: number, nodeHash: number): number {
  let mixed = logHash ^ nodeHash;
  mixed = Math.imul(mixed ^ (mixed >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 16)) >>> 0;
}
