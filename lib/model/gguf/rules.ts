// What makes each architecture's slices differ from the whole. A wrong slice gives wrong text and no error, so an
// architecture or a variant splits only once `npm run test:architectures` covers it. To add one:
// 1. Describe a model, and one for each variant, in spec/architectures/other-models.js.
// 2. Read its file in llama.cpp's src/models/. Look for what depends on a block's index or on the number of blocks, for
//    work on the embeddings, and for state that passes between blocks beside the hidden state.
// 3. Give it a rule here, which refuses every variant that has no model.
// 4. Run that check with `-- --write`, which updates the table in docs/architectures.md.
import type { ModelConfig } from '../types.js';
import { type Gguf, numberOf, u32 } from './types.js';

export type Shape = Pick<ModelConfig, 'blocks' | 'vocabSize'>;

/** Keys are named without the architecture's prefix. */
interface SplitRule {
  /** After how many blocks its pattern repeats, 1 by default. */
  readonly period?: number;
  /** The key by which a model can set another period. Such a model runs only whole. */
  readonly periodKey?: string;
  /** A list that tells two kinds of block apart, by zero or not. It wins over `periodKey`, and is needed without it. */
  readonly kinds?: string;
  /** A list, if the model has it, that is zero for each block on which a slice cannot start. */
  readonly starts?: string;
  /** Further lists whose values may differ from block to block. */
  readonly lists?: readonly string[];
  /** The tensor that has the result of work on the embeddings, which only the first slice may do. */
  readonly entry?: string;
  /** True for a variant that runs only whole. */
  refuses?(model: Gguf, shape: Shape): boolean;
  /** Numbers of blocks at which libllama would take a slice for another kind of model. */
  refusedSizes?(model: Gguf): number[];
  /** Restores in a slice what libllama infers from the whole model's size. */
  adjust?(slice: Gguf, model: Gguf, shape: Shape): Gguf;
}

export const WINDOW_PATTERN = 'attention.sliding_window_pattern';
const HEADS = 'attention.head_count';
const KV_HEADS = 'attention.head_count_kv';
const FEED_FORWARD = 'feed_forward_length';
const INDEXER_TYPES = 'attention.indexer.types';

const valuesOf = ({ architecture, keys }: Gguf, key: string): unknown[] =>
  [keys[`${architecture}.${key}`]?.value ?? []].flat();

const hasTensor = ({ tensors }: Gguf, wanted: string): boolean => tensors.some(({ name }) => name === wanted);

/** For an architecture that libllama runs differently at this size, with no key to say so. */
const below = (special: number): SplitRule => ({ refuses: (_, { blocks }) => blocks >= special });

/** libllama ignores a list under this key, unless the rule names it as its `kinds`. */
const windows = (period: number): SplitRule => ({ period, periodKey: WINDOW_PATTERN });
const listedWindows: SplitRule = { kinds: WINDOW_PATTERN };
const hybrid: SplitRule = { kinds: KV_HEADS };
const deltaNet: SplitRule = { period: 4, periodKey: 'full_attention_interval', kinds: 'attention.recurrent_layers' };

const GEMMA_27B_BLOCKS = 62;

const gemma3: SplitRule = {
  ...windows(6),
  ...below(GEMMA_27B_BLOCKS + 1),
  entry: 'inp_scaled',
  // The 27B model scales its queries by another number. In a slice, their norm's weights make up the difference.
  adjust(slice, model, { blocks }) {
    if (blocks !== GEMMA_27B_BLOCKS || numberOf(slice, 'block_count') === blocks) return slice;
    const share = Math.floor(numberOf(model, 'embedding_length')! / Number(valuesOf(model, HEADS)[0]));
    const scale = Math.sqrt((numberOf(model, 'attention.key_length') ?? share) / share);
    const tensors = slice.tensors.map((tensor) =>
      tensor.name.endsWith('.attn_q_norm.weight') ? { ...tensor, stored: { ...tensor.stored!, scale } } : tensor,
    );
    return { ...slice, tensors };
  },
};

const compressesQueries = (model: Gguf): boolean => hasTensor(model, 'blk.0.attn_q_a.weight');

const deepseek2: SplitRule = {
  // These are the sizes of the "lite" models, which do not compress queries.
  refusedSizes: (model) => (compressesQueries(model) ? [26, 27] : []),
  adjust(slice, model, { blocks, vocabSize }) {
    const { architecture } = model;
    const keys = { ...slice.keys };
    if (!compressesQueries(model)) keys[`${architecture}.attention.q_lora_rank`] = u32(0);
    // GLM-4.7-Flash is known by its size, and gates its experts with a sigmoid.
    const isFlash = (blocks === 47 || blocks === 48) && vocabSize === 154_880;
    if (!numberOf(model, 'expert_gating_func')) keys[`${architecture}.expert_gating_func`] = u32(isFlash ? 2 : 1);
    return { ...slice, keys };
  },
};

/** Every block is like every other, or differs only by keys that a slice cuts. */
const PLAIN = `
  apertus arcee arctic bailingmoe bailingmoe2 bitnet chatglm codeshell cogvlm dbrx deepseek deepseek2-ocr deepseek32
  dots1 ernie4_5 exaone falcon falcon-h1 glm4 glm4moe gptneox granitemoe grok grovemoe hunyuan-dense hunyuan-moe
  hunyuan_vl hy_v3 internlm2 jais jais2 llama maincoder mamba mamba2 minimax-m2 mistral3 nanbeige nemotron
  olmo olmoe orion paddleocr pangu-embedded phi2 phi3 phimoe plamo plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe
  qwen3vl qwen3vlmoe refact seed_oss stablelm starcoder2 xverse`;

const OTHERS: Record<string, SplitRule> = {
  afmoe: { ...windows(4), entry: 'inp_embd_scaled' },
  bailingmoe3: { ...hybrid, lists: ['swiglu_clamp_exp', 'swiglu_clamp_shexp'] },
  bloom: { entry: 'inp_norm-0' },
  cohere2: windows(4),
  cohere2moe: { ...windows(4), ...listedWindows },
  'command-r': below(64),
  // A block with no feed-forward network has no output by name.
  deci: {
    starts: KV_HEADS,
    lists: [HEADS, FEED_FORWARD],
    refuses: (model) => valuesOf(model, FEED_FORWARD).includes(0),
  },
  deepseek2,
  dots3note: { ...listedWindows, lists: [HEADS, INDEXER_TYPES] },
  'ernie4_5-moe': { periodKey: 'interleave_moe_layer_step' },
  'exaone-moe': windows(4),
  exaone4: below(64),
  gemma: { entry: 'inp_scaled' },
  gemma2: { ...windows(2), ...below(46), entry: 'inp_scaled' },
  gemma3,
  gemma4: {
    ...listedWindows,
    lists: [KV_HEADS],
    entry: 'inp_scaled',
    refuses: (model) =>
      Boolean(numberOf(model, 'embedding_length_per_layer_input') || numberOf(model, 'attention.shared_kv_layers')),
  },
  // A block without an indexer uses an earlier one's choice. With this context, libllama has a list of its own.
  'glm-dsa': {
    starts: INDEXER_TYPES,
    refuses: (model) =>
      valuesOf(model, INDEXER_TYPES).length === 1 ||
      (valuesOf(model, INDEXER_TYPES).length === 0 && numberOf(model, 'context_length')! >= 2 ** 20),
  },
  'gpt-oss': windows(2),
  gpt2: { entry: 'inpL' },
  granite: { lists: ['deepstack_mapping'] },
  granite_swa: { ...listedWindows, lists: ['attention.rope_pattern'] },
  granitehybrid: hybrid,
  jamba: hybrid,
  'kimi-linear': hybrid,
  laguna: { ...windows(4), lists: [HEADS] },
  lfm2: hybrid,
  lfm2moe: hybrid,
  // Without a window, only the last block goes without RoPE.
  llama4: {
    ...windows(4),
    refuses: (model) =>
      numberOf(model, 'attention.sliding_window') === 0 || !(numberOf(model, 'interleave_moe_layer_step')! <= 2),
  },
  mellum: { ...windows(4), ...listedWindows },
  mimo2: { ...listedWindows, lists: [KV_HEADS] },
  // Its default depends on the number of blocks.
  minicpm: { refuses: (model) => numberOf(model, 'residual_scale') === undefined },
  mistral4: deepseek2,
  mpt: { refuses: (model) => hasTensor(model, 'position_embd.weight') },
  'muse-glimmer': { ...windows(4), ...listedWindows, entry: 'embd_norm' },
  olmo2: windows(4),
  openelm: { lists: [HEADS, KV_HEADS, FEED_FORWARD] },
  plamo3: windows(8),
  qwen35: deltaNet,
  qwen35moe: deltaNet,
  qwen3next: deltaNet,
  // Its period is 4, but a slice of just 4 blocks would get RoPE in all of them.
  smallthinker: { period: 8, refuses: (model) => (numberOf(model, WINDOW_PATTERN) ?? 4) !== 4 },
  smollm3: { period: 4 },
  starcoder: { entry: 'inpL' },
};

export const RULES: ReadonlyMap<string, SplitRule> = new Map([
  ...PLAIN.match(/\S+/g)!.map((architecture): [string, SplitRule] => [architecture, {}]),
  ...Object.entries(OTHERS),
]);

/** With flash attention, libllama aborts on PLM. */
export const canFlash = (architecture: string): boolean => architecture !== 'plm';

export const splitRule = ({ architecture }: Gguf): SplitRule | undefined => RULES.get(architecture);
