// Where a model may be split. A wrong slice gives wrong text and no error, so an architecture is listed here only once
// `npm run test:architectures` shows that its slices equal the whole.
import type { ModelConfig } from '../types.js';
import { type Gguf, numberOf, u32 } from './types.js';

type Shape = Pick<ModelConfig, 'blocks' | 'vocabSize'>;

interface SplitRule {
  /** After how many blocks its pattern repeats, 1 by default. Undefined where this model cannot be split. */
  period?(model: Gguf, shape: Shape): number | undefined;
  /** Numbers of blocks at which libllama would take a slice for another kind of model. */
  refusedSizes?(model: Gguf, shape: Shape): number[];
  /** Restores in a slice what libllama infers from the whole model's size. */
  adjust?(slice: Gguf, model: Gguf, shape: Shape): Gguf;
  /** The tensor that has the result of work on the embeddings, which only the first slice may do. */
  readonly entry?: string;
}

const periodIn =
  (key: string, usual: number): ((model: Gguf) => number) =>
  (model) =>
    numberOf(model, key) ?? usual;

const windows = (usual: number): SplitRule => ({ period: periodIn('attention.sliding_window_pattern', usual) });

const deltaNet: SplitRule = { period: periodIn('full_attention_interval', 4) };

const GEMMA_27B_BLOCKS = 62;

const gemma3: SplitRule = {
  ...windows(6),
  entry: 'inp_scaled',
  refusedSizes: (_, { blocks }) => (blocks > GEMMA_27B_BLOCKS ? [GEMMA_27B_BLOCKS] : []),
  // The 27B model scales its queries by another number. In a slice, their norm's weights make up the difference.
  adjust(slice, model, { blocks }) {
    if (blocks !== GEMMA_27B_BLOCKS || numberOf(slice, 'block_count') === blocks) return slice;
    const share = Math.floor(numberOf(model, 'embedding_length')! / numberOf(model, 'attention.head_count')!);
    const scale = Math.sqrt((numberOf(model, 'attention.key_length') ?? share) / share);
    const tensors = slice.tensors.map((tensor) =>
      tensor.name.endsWith('.attn_q_norm.weight') ? { ...tensor, stored: { ...tensor.stored!, scale } } : tensor,
    );
    return { ...slice, tensors };
  },
};

const compressesQueries = ({ tensors }: Gguf): boolean => tensors.some(({ name }) => name === 'blk.0.attn_q_a.weight');

const deepseek2: SplitRule = {
  // These are the sizes of the "lite" models, which do not compress queries.
  refusedSizes: (model) => (compressesQueries(model) ? [26, 27] : []),
  adjust(slice, model, { blocks, vocabSize }) {
    const keys = { ...slice.keys };
    if (!compressesQueries(model)) keys['deepseek2.attention.q_lora_rank'] = u32(0);
    // GLM-4.7-Flash is known by its size, and gates its experts with a sigmoid.
    const isFlash = (blocks === 47 || blocks === 48) && vocabSize === 154_880;
    if (!numberOf(model, 'expert_gating_func')) keys['deepseek2.expert_gating_func'] = u32(isFlash ? 2 : 1);
    return { ...slice, keys };
  },
};

/** Every block is like every other, or differs only by keys that a slice cuts. */
const PLAIN = ['glm4moe', 'granitemoe', 'llama', 'minimax-m2', 'mistral3', 'phi3', 'qwen2', 'qwen3', 'qwen3moe'];

const RULES = new Map<string, SplitRule>([
  ...PLAIN.map((architecture): [string, SplitRule] => [architecture, {}]),
  ...Object.entries({
    deepseek2,
    gemma3,
    'gpt-oss': windows(2),
    qwen35: deltaNet,
    qwen35moe: deltaNet,
    qwen3next: deltaNet,
  }),
]);

export const splitRule = ({ architecture }: Gguf): SplitRule | undefined => RULES.get(architecture);

/** From 0 to `blocks`. The last part takes what is left over, so that every part has a whole period. */
export const cutsEvery = (period: number, blocks: number): number[] => [
  ...Array.from({ length: Math.max(1, Math.floor(blocks / period)) }, (_, index) => index * period),
  blocks,
];

/** Undefined for a model that runs only whole. */
export function findCuts(model: Gguf, shape: Shape): Pick<ModelConfig, 'cuts' | 'refusedSizes'> | undefined {
  const rule = splitRule(model);
  const period = rule && (rule.period ? rule.period(model, shape) : 1);
  if (!period) return undefined;
  return { cuts: cutsEvery(period, shape.blocks), refusedSizes: rule.refusedSizes?.(model, shape) ?? [] };
}
