export { seeded } from '../../support/seed.js';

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
