export type { TokenLogprob } from '../model/logprobs.js';
export { type ClientOptions, SwarmClient } from './client/client.js';
export type { EncodedPrompt, EncodeOptions } from './client/encode.js';
export type { GenerateOptions, Generation, GenerationResult } from './client/generation.js';
export type { Logger } from './log.js';
export { SwarmNode } from './node/main/node.js';
export type { NodeStats } from './node/main/stats.js';
export type { NodeOptions } from './node/main/options.js';
export { type SwarmStatus, swarmStatus } from './client/status.js';
