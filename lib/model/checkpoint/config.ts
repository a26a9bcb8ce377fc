import { join } from 'node:path';
import { cutsEvery } from '../gguf/cuts.js';
import type { SafetensorsConfig } from '../types.js';
import type { Architecture } from './architectures/architecture.js';
import { ARCHITECTURES } from './architectures/index.js';
import { broken, type JsonObject, readJson } from './files.js';
import { Keys } from './keys.js';
import { readRope } from './rope.js';

export const CONFIG_FILES = ['config.json', 'generation_config.json'] as const;
export const USE_ORIGINAL = 'Use a GGUF of it, or the original safetensors repository with --weights';

/** libllama's limit. Llama 3.1 405B has 126. */
const MAX_BLOCKS = 512;

export async function readConfig(folder: string): Promise<SafetensorsConfig> {
  const path = join(folder, 'config.json');
  const values = await readJson(path);
  if (!values) throw broken(path, 'is missing');
  return parseConfig(folder, values, await readJson(join(folder, 'generation_config.json')));
}

/** `folder` is only for messages. */
export function parseConfig(folder: string, values: JsonObject, generationValues: JsonObject = {}): SafetensorsConfig {
  const path = join(folder, 'config.json');
  const architecture = findArchitecture(new Keys(path, values));
  // An explicit null overrides a default: it is how Mistral turns its window off.
  const keys = new Keys(path, { ...architecture.defaults, ...values });
  const generation = new Keys(join(folder, 'generation_config.json'), generationValues);
  refuseVariants(keys, architecture);

  const blocks = keys.count('num_hidden_layers', undefined, { max: MAX_BLOCKS });
  const hiddenSize = keys.count('hidden_size');
  const vocabSize = keys.count('vocab_size');
  const heads = keys.count('num_attention_heads');
  const kvHeads = keys.count('num_key_value_heads', heads);
  if (heads % kvHeads !== 0) throw keys.wrong('num_key_value_heads', `a divisor of the ${heads} attention heads`);
  const headSize = keys.count('head_dim', Math.floor(hiddenSize / heads));
  if (headSize % 2 !== 0) throw keys.wrong('head_dim', 'even');
  const rope = readRope(keys);

  return {
    format: 'safetensors',
    architecture: values.model_type as string,
    blocks,
    hiddenSize,
    intermediateSize: keys.count('intermediate_size'),
    heads,
    kvHeads,
    headSize,
    vocabSize,
    normEpsilon: keys.positive('rms_norm_eps', 1e-6),
    ...rope,
    // libllama has no sliding window for these architectures. Up to its length, a window changes nothing.
    contextTokens: Math.min(rope.contextTokens, readWindow(keys, architecture, blocks)),
    // The architecture's default counts only where no file names one.
    endTokenIds: readEndTokens(generation, generation.has('eos_token_id') ? new Keys(path, values) : keys),
    tiedEmbeddings: keys.flag('tie_word_embeddings'),
    extraTensors: architecture.extraTensors(keys),
    experts: architecture.experts?.(keys),
    scales: architecture.scales?.(keys),
    cuts: cutsEvery(1, blocks),
    refusedSizes: [],
    givesLogits: false,
    stateBytes: 0,
  };
}

function findArchitecture(keys: Keys): Architecture {
  const architecture = ARCHITECTURES.get(keys.get('model_type') as string);
  if (architecture) return architecture;
  throw keys.unsupported(
    'model_type',
    `From safetensors, Sepal runs ${[...ARCHITECTURES.keys()].join(', ')}. Use a GGUF of this model`,
  );
}

/** Keys that change the result in ways that Sepal does not implement. */
function refuseVariants(keys: Keys, { className }: Architecture): void {
  for (const key of ['quantization_config', 'quantization', 'compression_config']) {
    if (keys.has(key)) throw keys.unsupported(key, `This checkpoint is already quantised. ${USE_ORIGINAL}`);
  }
  // The first Llama conversions spell the class "LLaMAForCausalLM".
  const classes = [keys.get('architectures') ?? className].flat();
  if (!classes.some((name) => typeof name === 'string' && name.toLowerCase() === className.toLowerCase())) {
    throw keys.unsupported('architectures', `Sepal runs only ${className} for this "model_type"`);
  }
  if (keys.section('auto_map').has('AutoModelForCausalLM')) {
    throw keys.unsupported('auto_map', 'The model is defined by Python code of its own, which Sepal cannot run');
  }
  keys.only('hidden_act', 'silu', 'swish');
  keys.only('is_causal', true);
  keys.only('rope_interleaved', false);
  for (const key of [
    'dual_chunk_attention_config',
    'attention_chunk_size',
    'attn_logit_softcapping',
    'final_logit_softcapping',
  ]) {
    if (keys.has(key)) throw keys.unsupported(key, 'Sepal does not implement it');
  }
}

/** How many tokens a query sees, itself included, in the blocks that do not see all. */
function readWindow(keys: Keys, architecture: Architecture, blocks: number): number {
  const types = keys.get('layer_types');
  if (types !== undefined) {
    if (!Array.isArray(types) || types.length !== blocks) throw keys.wrong('layer_types', `a list of ${blocks} names`);
    const known = architecture.slides ? ['full_attention', 'sliding_attention'] : ['full_attention'];
    if (!types.every((type) => known.includes(type))) {
      throw keys.unsupported('layer_types', `Sepal implements only ${known.join(', ')} for this "model_type"`);
    }
  }
  const slides = (_: unknown, block: number): unknown => architecture.slides?.(keys, block);
  return keys.has('sliding_window') && Array.from({ length: blocks }).some(slides)
    ? keys.count('sliding_window')
    : Infinity;
}

function readEndTokens(...files: Keys[]): number[] {
  const all = files.flatMap((keys) => {
    const ids = [keys.get('eos_token_id') ?? []].flat();
    if (ids.every((id): id is number => Number.isInteger(id))) return ids;
    throw keys.wrong('eos_token_id', 'a token id or a list of them');
  });
  return [...new Set(all)].sort((a, b) => a - b);
}
