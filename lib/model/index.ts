// Importing this loads no native code. `blocksProcessor` and `Head.start` do.
export type { BlocksInput } from './blocks/input.js';
export { type BlocksOptions, type BlocksProcessor, blocksProcessor } from './blocks/index.js';
export { openCheckpoint } from './checkpoint/open.js';
export { compileGrammar, type Grammar, type JsonSchema, type JsonShape, type Shape } from './grammar/index.js';
export { type BeginOptions, Head } from './head/index.js';
export type { Token } from './head/protocol.js';
export type { Sequence } from './head/sequence.js';
export type { TokenLogprob } from './logprobs.js';
export type { DeviceChoice, DeviceInfo, LoadOptions } from './options.js';
export { type ReplyEvent, type ReplyFormat, type ReplyOptions, ReplyParser, replyRules } from './reply/index.js';
export type { SamplingDefaults, SamplingOptions } from './sampling.js';
export { blockBytes, headBytes, KV_STEP_TOKENS, kvBytes } from './sizes.js';
export {
  type ChatMessage,
  type ChatOptions,
  type Checkpoint,
  type DownloadProgress,
  type ModelConfig,
  type Tool,
  type ToolCall,
  WEIGHT_TYPES,
  type WeightType,
} from './types.js';
