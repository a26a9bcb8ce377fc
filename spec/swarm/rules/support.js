/** Mulberry32. */
export function seeded(seed) {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let bits = Math.imul(seed ^ (seed >>> 15), seed | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  };
}

export function range(text) {
  const [start, end] = text.split(':').map(Number);
  return { start, end };
}

export const member = (peerId, blocks, more) => ({
  peerId,
  blocks: blocks && range(blocks),
  state: 'online',
  next: undefined,
  pinned: false,
  throughput: 100,
  roundTripMs: 10,
  freeKvBytes: 1e9,
  kvBytes: 1,
  ...more,
});
