import { join } from 'node:path';
import { SAMPLING_RULES, type SamplingDefaults } from '../sampling.js';
import { readJson } from './files.js';
import { Keys } from './keys.js';

const KEYS = {
  temperature: 'temperature',
  topP: 'top_p',
  topK: 'top_k',
  minP: 'min_p',
  repetitionPenalty: 'repetition_penalty',
} satisfies Record<keyof SamplingDefaults, string>;

/** What generation_config.json recommends. */
export async function readSamplingDefaults(folder: string): Promise<SamplingDefaults> {
  const path = join(folder, 'generation_config.json');
  const keys = new Keys(path, (await readJson(path)) ?? {});
  const given = Object.entries(KEYS).filter(([, key]) => keys.has(key));
  return Object.fromEntries(
    given.map(([name, key]) => {
      const [expected, holds] = SAMPLING_RULES[name as keyof SamplingDefaults];
      if (!holds(keys.get(key) as number)) throw keys.wrong(key, expected);
      return [name, keys.get(key)];
    }),
  );
}
