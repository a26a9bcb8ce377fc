import type { Architecture } from './architecture.js';
import { granitemoe } from './granitemoe.js';
import { llama } from './llama.js';
import { mistral } from './mistral.js';
import { qwen2 } from './qwen2.js';
import { qwen3 } from './qwen3.js';

/** By `model_type`. */
export const ARCHITECTURES: ReadonlyMap<string, Architecture> = new Map(
  Object.entries({ llama, mistral, qwen2, qwen3, granitemoe }),
);
