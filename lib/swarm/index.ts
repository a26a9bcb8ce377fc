export { type ClientOptions, SwarmClient } from './client/client.js';
export type { GenerateOptions, Generation, GenerationResult } from './client/generation.js';
export type { Logger } from './log.js';
export { type NodeStats, SwarmNode } from './node/node.js';
export type { NodeOptions } from './node/options.js';
export { type SwarmStatus, swarmStatus } from './status.js';
