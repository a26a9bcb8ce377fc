import type { SamplingDefaults } from './sampling.js';

/** How block weights are held in memory. Only `f32` is exact. */
export const WEIGHT_TYPES = ['f32', 'bf16', 'q8_0', 'q4_0'] as const;

export type WeightType = (typeof WEIGHT_TYPES)[number];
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

/** Everything in a checkpoint's configuration that changes the result, with its defaults filled in. */
export interface ModelConfig {
  readonly architecture: string;
  readonly blocks: number;
  readonly hiddenSize: number;
  readonly intermediateSize: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly vocabSize: number;
  readonly contextTokens: number;
  readonly normEpsilon: number;
  readonly ropeTheta: number;
  readonly ropeScaling: RopeScaling | undefined;
  /** For each block, how many tokens a query sees, itself included. Undefined where it sees all. */
  readonly windows: readonly (number | undefined)[];
  /** Those that the configuration's files name. The tokenizer may name more. */
  readonly endTokenIds: readonly number[];
  readonly tiedEmbeddings: boolean;
  /** The optional tensors that every block has. */
  readonly extraTensors: readonly (keyof BlockTensors)[];
}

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
  /** From generation_config.json. The gateway uses them for what a request leaves out. */
  readonly samplingDefaults: SamplingDefaults;
  /** Where the files that `folder` lacks come from. */
  readonly snapshot?: HubSnapshot | undefined;
}

/** Where one tensor's values are on disk. Its shape has been checked against the configuration. */
export interface TensorFile {
  readonly name: string;
  readonly path: string;
  readonly offset: number;
  readonly dtype: 'F32' | 'F16' | 'BF16';
  /** Rows first, as PyTorch gives it. */
  readonly shape: readonly number[];
}

/** A block's tensors by their roles. The optional ones are what tells the architectures apart. */
export type BlockTensors = Readonly<
  Record<'attentionNorm' | 'query' | 'key' | 'value' | 'output' | 'mlpNorm' | 'gate' | 'up' | 'down', TensorFile> &
    Partial<Record<`${'query' | 'key' | 'value' | 'output' | 'gate' | 'up' | 'down'}Bias`, TensorFile>> &
    Partial<Record<'queryNorm' | 'keyNorm', TensorFile>>
>;

/** With tied embeddings, `output` is `embeddings`. */
export type HeadTensors = Readonly<Record<'embeddings' | 'norm' | 'output', TensorFile>>;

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
  readonly onProgress?: ((progress: DownloadProgress) => void) | undefined;
  readonly signal?: AbortSignal | undefined;
}

export interface ChatMessage {
  readonly role: string;
  readonly content: string;
}
