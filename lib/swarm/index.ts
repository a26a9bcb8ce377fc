export { type ClientOptions, SwarmClient } from './client/client.js';
export type { GenerateOptions, Generation, GenerationResult } from './client/generation.js';
export type { Logger } from './log.js';
export { type NodeStats, SwarmNode } from './node/main/node.js';
export type { NodeOptions } from './node/main/options.js';
export { type SwarmStatus, swarmStatus } from './client/status.js';
