import type { Architecture } from './architecture.js';
import { granitemoe } from './granitemoe.js';
import { llama } from './llama.js';
import { mistral } from './mistral.js';
import { qwen2 } from './qwen2.js';
import { qwen3 } from './qwen3.js';

/**
 * By `model_type`. To add one that is Llama with other defaults, biases or windows:
 * 1. Write a file like mistral.ts, from the model's configuration class and `modeling_*.py` in transformers.
 * 2. List it here.
 * 3. Add a line to `FIXTURES` in spec/model/fixtures/make.py, and run that script.
 *
 * A new kind of tensor also needs its names in ../layout.ts, and another architecture of libllama its keys in
 * ../convert.ts.
 */
export const ARCHITECTURES: ReadonlyMap<string, Architecture> = new Map(
  Object.entries({ llama, mistral, qwen2, qwen3, granitemoe }),
);
