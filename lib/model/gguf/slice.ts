// libllama cannot run part of a model. So each part is described to it as a small model of its own.
import type { ModelConfig } from '../types.js';
import { splitRule } from './cuts.js';
import { blockOf, f32, type Gguf, type Keys, numberOf, str, type Tensor, u32, type Value } from './types.js';

type Shape = Pick<ModelConfig, 'blocks' | 'vocabSize' | 'contextTokens' | 'cuts'>;

const F32 = 0;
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
  return { architecture, keys, tensors: pinRope(model, shape.contextTokens) };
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
function cut(source: Gguf, shape: Shape, start: number, end: number): Gguf {
  const model = wholeModel(source, shape);
  const { architecture } = model;
  const own = (key: string): string => `${architecture}.${key}`;
  // Blocks that draft further tokens may follow the last one. They are never run.
  const lengths = [shape.blocks, numberOf(model, 'block_count')];
  const keys: Record<string, Value> = {};
  for (const [key, { type, value }] of Object.entries(model.keys)) {
    const isByBlock = Array.isArray(value) && lengths.includes(value.length) && !key.endsWith('_sections');
    keys[key] = { type, value: isByBlock ? value.slice(start, end) : value };
  }
  keys[own('block_count')] = u32(end - start);
  delete keys[own('nextn_predict_layers')];
  const dense = numberOf(model, 'leading_dense_block_count');
  if (dense) keys[own('leading_dense_block_count')] = u32(Math.min(end - start, Math.max(0, dense - start)));
  // It would scale the hidden state a second time.
  if (start > 0) keys[own('embedding_scale')] = f32(1);

  const tensors = model.tensors.flatMap((tensor) => {
    const block = blockOf(tensor);
    if (block === undefined) return tensor;
    return block >= start && block < end ? { ...tensor, name: tensor.name.replace(/\d+/, `${block - start}`) } : [];
  });
  const slice = { architecture, keys: keys as Keys, tensors };
  return splitRule(model)?.adjust?.(slice, model, shape) ?? slice;
}

/** From hidden states to hidden states. It has a vocabulary of one token, so that no room is kept for logits. */
export function blocksSlice(model: Gguf, shape: Shape, start: number, end: number): Gguf {
  const slice = cut(model, shape, start, end);
  const tensors = slice.tensors.map((tensor) => {
    if (BY_TOKEN.test(tensor.name)) return { ...unloaded(tensor), type: F32 };
    return OF_HEAD.test(tensor.name) ? unloaded(tensor) : tensor;
  });
  return { ...slice, keys: { ...slice.keys, [`${model.architecture}.vocab_size`]: u32(1) }, tensors };
}

/** From the last block's output to logits. A model must have blocks, so it has the first few, which are skipped. */
export function headSlice(model: Gguf, shape: Shape): Gguf {
  const slice = cut(model, shape, 0, shape.cuts[1]!);
  const isTied = !slice.tensors.some(({ name }) => name === 'output.weight');
  const isUsed = ({ name }: Tensor): boolean => OF_HEAD.test(name) || (isTied && name === 'token_embd.weight');
  return { ...slice, tensors: slice.tensors.map((tensor) => (isUsed(tensor) ? tensor : unloaded(tensor))) };
}
