import type { SafetensorsConfig, RopeScaling } from '../types.js';
import type { Keys } from './keys.js';

const TYPES = ['default', 'linear', 'llama3', 'yarn'];

/** transformers 4 writes `rope_theta` and `rope_scaling`; transformers 5 puts both in `rope_parameters`. */
export function readRope(keys: Keys): Pick<SafetensorsConfig, 'ropeTheta' | 'ropeScaling' | 'contextTokens'> {
  const older = keys.section('rope_scaling');
  const rope = older.names().length > 0 ? older : keys.section('rope_parameters');
  for (const kind of ['full_attention', 'sliding_attention', 'mrope_section']) {
    if (rope.has(kind)) throw rope.unsupported(kind, 'Sepal implements one rotary embedding for the whole model');
  }
  keys.only('partial_rotary_factor', 1);
  rope.only('partial_rotary_factor', 1);

  const stated = keys.count('max_position_embeddings');
  const ropeScaling = readScaling(keys, rope, stated);
  if (keys.get('model_type') === 'qwen3' && ropeScaling && !isUsual(ropeScaling)) {
    const key = older.names().length > 0 ? 'rope_scaling' : 'rope_parameters';
    throw keys.unsupported(key, 'For Qwen3, llama.cpp implements only linear scaling and YaRN with its usual settings');
  }
  // YaRN is switched on by adding it to a file whose `max_position_embeddings` is still the short one.
  const stretched =
    ropeScaling?.type === 'yarn' ? Math.floor(ropeScaling.factor * ropeScaling.originalContextTokens) : 0;
  return {
    ropeTheta: rope.positive(
      'rope_theta',
      keys.positive('rope_theta', keys.section('rope_parameters').positive('rope_theta', 10_000)),
    ),
    ropeScaling,
    contextTokens: Math.max(stated, stretched),
  };
}

const isUsual = (scaling: RopeScaling): boolean =>
  scaling.type === 'linear' ||
  (scaling.type === 'yarn' &&
    scaling.factor >= 1 &&
    scaling.betaFast === 32 &&
    scaling.betaSlow === 1 &&
    scaling.truncate);

function readScaling(keys: Keys, rope: Keys, contextTokens: number): RopeScaling | undefined {
  const typeKey = rope.has('rope_type') ? 'rope_type' : 'type';
  rope.only(typeKey, ...TYPES);
  if (!rope.has(typeKey) && rope.has('factor')) throw rope.wrong('rope_type', `one of ${TYPES.join(', ')}`);
  const type = rope.get(typeKey) ?? 'default';
  if (type === 'default') return undefined;
  if (type === 'linear') return { type, factor: rope.positive('factor') };

  const original = 'original_max_position_embeddings';
  const originalContextTokens = keys.count(original, rope.count(original, contextTokens));
  if (type === 'llama3') {
    const lowFrequencyFactor = rope.positive('low_freq_factor');
    const highFrequencyFactor = rope.positive('high_freq_factor');
    if (highFrequencyFactor < lowFrequencyFactor) throw rope.wrong('high_freq_factor', 'at least "low_freq_factor"');
    return { type, factor: rope.positive('factor'), lowFrequencyFactor, highFrequencyFactor, originalContextTokens };
  }

  const factor = rope.positive('factor', contextTokens / originalContextTokens);
  const gain = (weight: number): number => (factor > 1 ? 1 + 0.1 * weight * Math.log(factor) : 1);
  const weighted = rope.get('mscale') && rope.get('mscale_all_dim');
  const usual = weighted ? gain(rope.positive('mscale')) / gain(rope.positive('mscale_all_dim')) : gain(1);
  return {
    type: 'yarn',
    factor,
    betaFast: rope.positive('beta_fast', 32),
    betaSlow: rope.positive('beta_slow', 1),
    attentionFactor: rope.positive('attention_factor', usual),
    truncate: rope.flag('truncate', true),
    originalContextTokens,
  };
}
