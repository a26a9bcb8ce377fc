// Describes a safetensors checkpoint to libllama: its keys, and the type that each tensor is converted to.
import { f32, type Gguf, type Keys, str, type Tensor, u32, type Value } from '../gguf/types.js';
import type { SafetensorsConfig, WeightType } from '../types.js';
import { blockLayout, elements, type Expected, headLayout } from './layout.js';
import { ropeDivisors } from './rope-divisors.js';

/** ggml's number for each type, how many values share a scale, and their bytes. */
const TYPES = {
  f32: [0, 1, 4],
  bf16: [30, 1, 2],
  q4_0: [2, 32, 18],
  q5_0: [6, 32, 22],
  q5_1: [7, 32, 24],
  q8_0: [8, 32, 34],
  q4_k: [12, 256, 144],
  q5_k: [13, 256, 176],
  q6_k: [14, 256, 210],
} as const;

type TypeName = keyof typeof TYPES;

/** For rows that do not divide into a type's groups. Failing these too, they stay in f32. */
const SMALLER_GROUPS: Partial<Record<TypeName, TypeName>> = { q4_k: 'q5_0', q5_k: 'q5_1', q6_k: 'q8_0' };

function describe({ ggufName: name, shape: stored, rows }: Expected, wanted: TypeName): Tensor {
  const shape = stored.toReversed();
  if (rows && shape.length > 1) shape[1] = (shape[1]! / rows.period) * rows.picks.length;
  const fits = (type: TypeName | undefined): boolean => type !== undefined && shape[0]! % TYPES[type][1] === 0;
  // A router's small errors would choose other experts.
  const isMatrix = shape.length > 1 && !name.includes('ffn_gate_inp');
  const [type, group, groupBytes] = TYPES[(isMatrix && [wanted, SMALLER_GROUPS[wanted]].find(fits)) || 'f32'];
  return { name, type, shape, bytes: (elements(shape) / group) * groupBytes };
}

/** As in llama.cpp, a mixed type has more bits for values and down projections in about half of the blocks. */
function matrixType(weights: WeightType, name: string, block: number, blocks: number): TypeName {
  if (weights !== 'q4_k_m' && weights !== 'q5_k_m') return weights;
  const eighth = Math.floor(blocks / 8);
  const isTouchy = block < eighth || block >= Math.floor((7 * blocks) / 8) || (block - eighth) % 3 === 2;
  if (isTouchy && /attn_v|ffn_down/.test(name)) return 'q6_k';
  return weights === 'q4_k_m' ? 'q4_k' : 'q5_k';
}

export const convertedBlock = (config: SafetensorsConfig, weights: WeightType, block: number): Tensor[] =>
  blockLayout(config, block).map((each) => describe(each, matrixType(weights, each.ggufName, block, config.blocks)));

/** The last norm and the output matrix. A 4-bit one changes many more tokens than its bytes are worth. */
export function convertedHead(config: SafetensorsConfig, weights: WeightType): Tensor[] {
  const type = weights === 'q4_k_m' || weights === 'q5_k_m' ? 'q6_k' : weights === 'q4_0' ? 'q8_0' : weights;
  return headLayout(config)
    .slice(1)
    .map((each) => describe(each, type));
}

/** libllama takes a table of rotary frequencies for Llama and Granite, but scales Qwen3's only by itself. */
function ropeKeys({ architecture, ropeScaling: scaling }: SafetensorsConfig): Record<string, Value> {
  if (architecture !== 'qwen3' || !scaling) {
    return scaling?.type === 'yarn' ? { 'rope.scaling.attn_factor': f32(scaling.attentionFactor) } : {};
  }
  const keys = { 'rope.scaling.type': str(scaling.type), 'rope.scaling.factor': f32(scaling.factor) };
  if (scaling.type !== 'yarn') return keys;
  return {
    ...keys,
    'rope.scaling.original_context_length': u32(scaling.originalContextTokens),
    // libllama multiplies it by YaRN's usual factor.
    'rope.scaling.attn_factor': f32(scaling.attentionFactor / (1 + 0.1 * Math.log(scaling.factor))),
  };
}

/** No tensor says yet where it is stored. */
export function convertedModel(config: SafetensorsConfig, weights: WeightType): Gguf {
  const { experts, scales, headSize } = config;
  // Mistral and Qwen2 are Llama with other defaults and biases.
  const architecture = ['qwen3', 'granitemoe'].includes(config.architecture) ? config.architecture : 'llama';
  const own: Keys = {
    block_count: u32(config.blocks),
    context_length: u32(config.contextTokens),
    embedding_length: u32(config.hiddenSize),
    feed_forward_length: u32(config.intermediateSize),
    'attention.head_count': u32(config.heads),
    'attention.head_count_kv': u32(config.kvHeads),
    'attention.key_length': u32(headSize),
    'attention.value_length': u32(headSize),
    'attention.layer_norm_rms_epsilon': f32(config.normEpsilon),
    'rope.freq_base': f32(config.ropeTheta),
    ...ropeKeys(config),
    ...(experts && { expert_count: u32(experts.count), expert_used_count: u32(experts.used) }),
    ...(scales && {
      embedding_scale: f32(scales.embedding),
      residual_scale: f32(scales.residual),
      'attention.scale': f32(scales.attention),
      logit_scale: f32(scales.logit),
    }),
  };
  const divisors = architecture === 'qwen3' ? undefined : ropeDivisors(config);
  const rope = { name: 'rope_freqs.weight', type: TYPES.f32[0], shape: [headSize / 2], bytes: 2 * headSize };
  const tensors = [
    // Rows are read from the checkpoint, so libllama's own table stays empty. This type takes the least address space.
    describe(headLayout(config)[0], 'q4_0'),
    ...convertedHead(config, weights),
    ...(divisors ? [{ ...rope, values: [...divisors] }] : []),
    ...Array.from({ length: config.blocks }, (_, block) => convertedBlock(config, weights, block)).flat(),
  ];
  const keys = Object.fromEntries(Object.entries(own).map(([key, value]) => [`${architecture}.${key}`, value]));
  return { architecture, keys, tensors };
}
