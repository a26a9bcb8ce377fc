import type { SafetensorsConfig } from '../../types.js';
import type { Keys } from '../keys.js';

/** How one `model_type` differs from the plain Llama block. */
export interface Architecture {
  /** The class in `architectures` that generates text. */
  readonly className: string;
  /** What transformers assumes for keys that config.json leaves out. */
  readonly defaults: Readonly<Record<string, unknown>>;
  extraTensors(keys: Keys): SafetensorsConfig['extraTensors'];
  experts?(keys: Keys): SafetensorsConfig['experts'];
  scales?(keys: Keys): SafetensorsConfig['scales'];
  /** Whether `sliding_window` applies to a block. Left out where it never does. */
  slides?(keys: Keys, block: number): boolean;
}

export const attentionBiases = (keys: Keys): SafetensorsConfig['extraTensors'] =>
  keys.flag('attention_bias') ? ['queryBias', 'keyBias', 'valueBias', 'outputBias'] : [];

/** Undefined where the file has no `layer_types`. */
export function listedAsSliding(keys: Keys, block: number): boolean | undefined {
  const types = keys.get('layer_types') as string[] | undefined;
  return types && types[block] === 'sliding_attention';
}
