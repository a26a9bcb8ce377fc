export { blockParameters, headParameters } from './layout.js';
export { openCheckpoint, type OpenOptions } from './open.js';
export { writeSeededCheckpoint, type SeededOptions } from './seeded.js';
export { fetchBlocks, fetchHead } from './tensors.js';
