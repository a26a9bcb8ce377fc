// libllama cannot run part of a model. So each part is described to it as a small model of its own.
import type { ModelConfig } from '../types.js';
import { splitRule } from './rules.js';
import { blockOf, F32_TYPE, f32, type Gguf, isByBlock, numberOf, str, type Tensor, u32, type Value } from './types.js';

type Shape = Pick<ModelConfig, 'blocks' | 'vocabSize' | 'contextTokens' | 'cuts'>;

/** The least that every quantisation's groups divide. */
const SKIPPED_WIDTH = 256;
/** The tensors that have a row for each token of the vocabulary. */
const BY_TOKEN = /^(token_embd|output)\./;
const OF_HEAD = /^output(_norm)?\./;

const unloaded = (tensor: Tensor): Tensor => ({ ...tensor, stored: undefined, values: undefined });

/** All of a model, from token ids to logits. */
export function wholeModel(model: Gguf, shape: Omit<Shape, 'cuts'>): Gguf {
  const { architecture } = model;
  const own = Object.entries(model.keys).filter(([key]) => !/^(general|tokenizer|split|quantize)\./.test(key));
  const keys = {
    ...Object.fromEntries(own),
    'general.architecture': str(architecture),
    // Without a tokenizer, libllama takes this many tokens on trust.
    'tokenizer.ggml.model': str('none'),
    [`${architecture}.vocab_size`]: u32(shape.vocabSize),
  };
  return withoutDrafts({
    architecture,
    keys,
    tensors: pinRope(model, shape.contextTokens).map((each) => unpadded(model, each)),
  });
}

/** Without a file to look at, libllama gives Qwen's table of n-grams only the rows that its keys call for. */
function unpadded({ architecture, keys }: Gguf, tensor: Tensor): Tensor {
  const [offsets, sizes] = ['offsets', 'vocab_sizes'].map((key) => keys[`${architecture}.ple.head_${key}`]?.value);
  if (tensor.name !== 'per_layer_token_embd.weight' || !Array.isArray(offsets) || !Array.isArray(sizes)) return tensor;
  const [width, stored] = tensor.shape as [number, number];
  const rows = offsets.reduce((most: number, offset, head) => Math.max(most, Number(offset) + Number(sizes[head])), 1);
  if (!(rows < stored)) return tensor;
  const bytes = (tensor.bytes / stored) * rows;
  return { ...tensor, shape: [width, rows], bytes, stored: { ...tensor.stored!, bytes } };
}

/** Blocks that draft further tokens may follow the last one. They are never run. */
function withoutDrafts(model: Gguf): Gguf {
  const [all, drafts] = [numberOf(model, 'block_count')!, numberOf(model, 'nextn_predict_layers')!];
  if (!(drafts > 0 && drafts < all)) return model;
  // DeepSeek-V4's files may have the key without those blocks, which are then not counted.
  const isCounted =
    model.architecture !== 'deepseek4' ||
    model.tensors.some(({ name }) => name === `blk.${all - drafts}.nextn.eh_proj.weight`);
  return keepBlocks(model, 0, isCounted ? all - drafts : all);
}

/** libllama chooses between two sets of rotary factors by the cache's size, which changes here. Both become one. */
function pinRope(model: Gguf, contextTokens: number): readonly Tensor[] {
  const isLong = contextTokens > (numberOf(model, 'rope.scaling.original_context_length') ?? Infinity);
  const chosen = model.tensors.find(({ name }) => name === `rope_factors_${isLong ? 'long' : 'short'}.weight`);
  return model.tensors.map((tensor) =>
    chosen && tensor.name.startsWith('rope_factors_') ? { ...chosen, name: tensor.name } : tensor,
  );
}

/** Blocks `start` to `end`, numbered from 0, with the tensors outside the blocks as they are. */
function keepBlocks(model: Gguf, start: number, end: number): Gguf {
  const { architecture } = model;
  const keys: Record<string, Value> = {};
  for (const [key, { type, value }] of Object.entries(model.keys)) {
    keys[key] = { type, value: typeof value === 'object' && isByBlock(model, key) ? value.slice(start, end) : value };
  }
  keys[`${architecture}.block_count`] = u32(end - start);
  delete keys[`${architecture}.nextn_predict_layers`];
  const dense = numberOf(model, 'leading_dense_block_count');
  if (dense) keys[`${architecture}.leading_dense_block_count`] = u32(Math.max(0, Math.min(end, dense) - start));

  const tensors = model.tensors.flatMap((tensor) => {
    const block = blockOf(tensor);
    if (block === undefined) return tensor;
    return block >= start && block < end ? { ...tensor, name: tensor.name.replace(/\d+/, `${block - start}`) } : [];
  });
  return { architecture, keys, tensors };
}

function cut(source: Gguf, shape: Shape, start: number, end: number): Gguf {
  const model = wholeModel(source, shape);
  const kept = keepBlocks(model, start, end);
  const keys = { ...kept.keys };
  // It would scale the hidden state a second time.
  if (start > 0) keys[`${model.architecture}.embedding_scale`] = f32(1);
  // These add an image's features to a block's output. For text they add zeros, which a head would not compute.
  for (const key of ['n_deepstack_layers', 'deepstack_mapping']) delete keys[`${model.architecture}.${key}`];
  const slice = { ...kept, keys };
  return splitRule(model)?.adjust?.(slice, model, shape) ?? slice;
}

/** From hidden states to hidden states. It has a vocabulary of one token, so that no room is kept for logits. */
export function blocksSlice(model: Gguf, shape: Shape, start: number, end: number): Gguf {
  const slice = cut(model, shape, start, end);
  const tensors = slice.tensors.map((tensor) => {
    if (BY_TOKEN.test(tensor.name)) return { ...unloaded(tensor), type: F32_TYPE };
    return OF_HEAD.test(tensor.name) ? unloaded(tensor) : tensor;
  });
  return { ...slice, keys: { ...slice.keys, [`${model.architecture}.vocab_size`]: u32(1) }, tensors };
}

/** From the last block's output to logits. A model must have blocks, so it has the first few, which are skipped. */
export function headSlice(model: Gguf, shape: Shape): Gguf {
  const slice = cut(model, shape, 0, shape.cuts[1]!);
  const isTied = !slice.tensors.some(({ name }) => name === 'output.weight');
  // LFM2's last norm has the name of other models' first.
  const isUsed = ({ name }: Tensor): boolean =>
    OF_HEAD.test(name) || name === 'token_embd_norm.weight' || (isTied && name === 'token_embd.weight');
  // Skipped blocks take only address space, but a large model's experts would take more than a small machine grants.
  const width = `${model.architecture}.expert_feed_forward_length`;
  const keys = {
    ...slice.keys,
    ...(Number(slice.keys[width]?.value) > SKIPPED_WIDTH && { [width]: u32(SKIPPED_WIDTH) }),
  };
  return { ...slice, keys, tensors: slice.tensors.map((tensor) => (isUsed(tensor) ? tensor : unloaded(tensor))) };
}
