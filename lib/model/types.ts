import { WEIGHT_TYPES, type WeightType } from '../weight-types.js';
import type { GgufFiles } from './gguf/types.js';
import type { SamplingDefaults } from './sampling.js';

export { WEIGHT_TYPES, type WeightType };
export const DEFAULT_WEIGHTS: WeightType = 'q8_0';

export type RopeScaling =
  | { readonly type: 'linear'; readonly factor: number }
  | {
      readonly type: 'llama3';
      readonly factor: number;
      readonly lowFrequencyFactor: number;
      readonly highFrequencyFactor: number;
      readonly originalContextTokens: number;
    }
  | {
      readonly type: 'yarn';
      readonly factor: number;
      readonly betaFast: number;
      readonly betaSlow: number;
      /** Multiplies the sines and cosines. */
      readonly attentionFactor: number;
      readonly truncate: boolean;
      readonly originalContextTokens: number;
    };

interface CommonConfig {
  readonly architecture: string;
  readonly blocks: number;
  readonly hiddenSize: number;
  readonly vocabSize: number;
  readonly contextTokens: number;
  /** Those that the configuration's files name. The tokenizer may name more. */
  readonly endTokenIds: readonly number[];
  /** Where a range of blocks may start and end, from 0 to `blocks`. */
  readonly cuts: readonly number[];
  /** Numbers of blocks that cannot be loaded together, unless they are the whole model. */
  readonly refusedSizes: readonly number[];
  /**
   * The head cannot be parted from the blocks. So an input row holds only a token's id, as its first value, and a
   * task's output is the logits of its last token.
   */
  readonly givesLogits: boolean;
  /** A recurrent model's state for one sequence in one block, on top of the KV cache. Otherwise 0. */
  readonly stateBytes: number;
}

/**
 * Everything in config.json that changes the result, with its defaults filled in. Beside the sizes, Sepal reads:
 * - `rope_theta` and `rope_scaling`, or `rope_parameters`. Qwen3 takes only linear scaling, or YaRN's usual settings.
 * - `max_position_embeddings`, `num_key_value_heads`, `head_dim`, `tie_word_embeddings` and `eos_token_id`.
 * - `attention_bias` and `mlp_bias`.
 * - `sliding_window`, `use_sliding_window`, `max_window_layers` and `layer_types`.
 * - `num_local_experts`, `num_experts_per_tok`, and Granite's multipliers.
 */
export interface SafetensorsConfig extends CommonConfig {
  readonly format: 'safetensors';
  readonly intermediateSize: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly normEpsilon: number;
  readonly ropeTheta: number;
  readonly ropeScaling: RopeScaling | undefined;
  readonly tiedEmbeddings: boolean;
  /** The optional tensors that every block has. */
  readonly extraTensors: readonly ExtraTensor[];
  readonly experts: { readonly count: number; readonly used: number } | undefined;
  /** Granite's multipliers. */
  readonly scales: Readonly<Record<'embedding' | 'residual' | 'attention' | 'logit', number>> | undefined;
}

export type ExtraTensor =
  `${'query' | 'key' | 'value' | 'output' | 'gate' | 'up' | 'down'}Bias` | 'queryNorm' | 'keyNorm';

export interface GgufConfig extends CommonConfig {
  readonly format: 'gguf';
  /** Of the largest block. */
  readonly blockBytes: number;
  readonly headBytes: number;
  /** Cached for one token in an average block. */
  readonly kvValues: number;
  /** Every weight is f32. */
  readonly isExact: boolean;
}

export type ModelConfig = SafetensorsConfig | GgufConfig;

export interface HubFile {
  readonly name: string;
  readonly bytes: number;
  /** Its SHA-256 or, for a small file that Git itself keeps, the SHA-1 of its Git blob. */
  readonly hash: string;
}

/** One commit of a repository on the hub. */
export interface HubSnapshot {
  readonly repository: string;
  readonly commit: string;
  readonly files: readonly HubFile[];
}

/** A model's description, without its weights. It is plain data, and can be sent to a thread. */
export interface Checkpoint {
  readonly name: string;
  /** Holds the configuration, and whichever other files have been fetched. */
  readonly folder: string;
  /** A hash of the configuration and of every shard's hash. It ignores the name. */
  readonly identity: string;
  readonly config: ModelConfig;
  /**
   * From generation_config.json, or a GGUF's header. The gateway uses them for what a request leaves out. To sample as
   * the model recommends, spread them into the options of `generate`.
   */
  readonly samplingDefaults: SamplingDefaults;
  /** Where the files that `folder` lacks come from. */
  readonly snapshot?: HubSnapshot | undefined;
  /** The parts in order, in `folder`. This and the next are undefined for safetensors. */
  readonly ggufFiles?: readonly string[] | undefined;
  readonly gguf?: GgufFiles | undefined;
}

export interface DownloadProgress {
  readonly file: string;
  /** Of all the files that this call fetches. The first report comes before any byte does. */
  readonly doneBytes: number;
  readonly totalBytes: number;
  /** For weights: what they will take once loaded. */
  readonly memoryBytes?: number;
  /** Why the download waits, and for how long. While the files are being listed, `file` is the repository. */
  readonly notice?: string;
}

export interface FetchOptions {
  /** Called as files are downloaded. */
  readonly onProgress?: ((progress: DownloadProgress) => void) | undefined;
  /** Gives up the download or the start. */
  readonly signal?: AbortSignal | undefined;
}

export interface Tool {
  /** Up to 128 letters, digits and `_ - . : /`. */
  readonly name: string;
  readonly description?: string | undefined;
  /** A JSON schema of an object. Without it, the tool takes no arguments. */
  readonly parameters?: Readonly<Record<string, unknown>> | undefined;
  /** Refuses a schema with a keyword that cannot be enforced. */
  readonly strict?: boolean | undefined;
}

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** As JSON text. */
  readonly arguments: string;
}

export interface ChatMessage {
  readonly role: string;
  readonly content: string;
  /** The thoughts that came before an assistant's content. */
  readonly reasoning?: string | undefined;
  readonly toolCalls?: readonly ToolCall[] | undefined;
  /** The call that a `tool` message answers. */
  readonly toolCallId?: string | undefined;
  readonly name?: string | undefined;
}

/** What the chat template takes beside the messages. */
export interface ChatOptions {
  readonly tools?: readonly Tool[] | undefined;
  /** More variables for the template. Those that would replace its messages, tools or special tokens are refused. */
  readonly templateVariables?: Readonly<Record<string, unknown>> | undefined;
  /** 'none' turns thinking off, and any other turns it on. Without it, the template decides. */
  readonly reasoningEffort?: string | undefined;
  /** The answer goes on from the end of the last message, which is the assistant's. It cannot be held to JSON. */
  readonly continueLast?: boolean | undefined;
}
