/** Nodes then flush after every append and cache a few tiny blocks. A node's own flags come before these. */
export const smallCacheVariables = {
  LAKEFRONT_BLOCK_CACHE_BYTES_MAX: "4096",
  LAKEFRONT_CHECKPOINT_BYTES_MIN: "1",
};

/** For a test that keeps a realm as busy as it can, which takes several times as long when each read loads. */
export function scaledToCache(count: number) {
  const isSmall = Object.entries(smallCacheVariables).every(([name, value]) => process.env[name] === value);
  return isSmall ? count / 5 : count;
}
