export { openCheckpoint } from './open.js';
export { writeSeededCheckpoint } from './seeded.js';
export { fetchBlocks, fetchHead } from './tensors.js';
