// The fields that say how tokens are chosen. Every path takes them.
import { z } from 'zod';
import type { Checkpoint } from '../../model/index.js';
import { MAX_ALTERNATIVES } from '../../model/logprobs.js';
import { SAMPLING_RULES } from '../../model/sampling.js';
import { isStop, MAX_STOP_CHARACTERS, MAX_STOPS } from '../../model/text/stops.js';
import { MAX_STOP_TOKENS } from '../../swarm/client/settings.js';
import type { GenerateOptions } from '../../swarm/index.js';
import { MAX_BIAS, MAX_BIASED_TOKENS } from '../../swarm/wire/ring.js';
import { bad, list, modelName, object, read, readList } from './fields.js';

/** To llama.cpp, both mean that none was chosen. vLLM has the first. */
const NO_SEEDS = [-1, 0xffff_ffff];
/** In one request: its prompts times `n`. */
export const MAX_CHOICES = 256;

function sampling(name: keyof typeof SAMPLING_RULES): z.ZodType<number | null | undefined> {
  const [expected, holds] = SAMPLING_RULES[name];
  return z.number().refine(holds, `expected ${expected}`).nullish();
}

/** To llama.cpp, -1 is no limit. */
export const tokenLimit = (min: number): z.ZodType<number | null | undefined> =>
  z.preprocess((value) => (value === -1 ? null : value), z.int().min(min).nullish());

/** How many of the likeliest tokens come with each one's log-probability. */
export const alternatives = z.int().min(0).max(MAX_ALTERNATIVES);

export const commonFields = z.object({
  model: modelName,
  stream: z.boolean().nullish(),
  // llama.cpp reads a negative one as 0.
  temperature: z
    .number()
    .max(2)
    .transform((value) => Math.max(0, value))
    .nullish(),
  top_p: sampling('topP'),
  top_k: sampling('topK'),
  min_p: sampling('minP'),
  repetition_penalty: sampling('repetitionPenalty'),
  // These two are llama.cpp's.
  repeat_penalty: sampling('repetitionPenalty'),
  repeat_last_n: sampling('repetitionWindow'),
  seed: sampling('seed'),
  presence_penalty: sampling('presencePenalty'),
  frequency_penalty: sampling('frequencyPenalty'),
  logit_bias: z.union([object, z.tuple([])], 'expected an object from token ids to numbers').nullish(),
  stop_token_ids: list
    .refine(({ length }) => length <= MAX_STOP_TOKENS, `expected at most ${MAX_STOP_TOKENS} ids`)
    .nullish(),
});

const stop = z.string().max(MAX_STOP_CHARACTERS).refine(isStop, 'it holds half of a character (a lone surrogate)');
const bias = z.number().min(-MAX_BIAS).max(MAX_BIAS);

export const readStops = (value: string | unknown[] | null | undefined, param: string): string[] =>
  readList(typeof value === 'string' ? [value] : (value ?? []), param, MAX_STOPS, (each) => read(stop, each, param));

export function readTokenIds(value: unknown, param: string, { config: { vocabSize } }: Checkpoint): number[] {
  const id = z.int().min(0).lt(vocabSize, `expected a token id below ${vocabSize}`);
  return readList(value, param, Infinity, (each, at) => read(id, each, at));
}

function readBias(given: object, { config: { vocabSize } }: Checkpoint): Record<number, number> {
  if (Object.keys(given).length > MAX_BIASED_TOKENS) throw bad('logit_bias', `it has over ${MAX_BIASED_TOKENS} tokens`);
  const entries = Object.entries(given).map(([id, value]) => {
    if (/^\d+$/.test(id) && Number(id) < vocabSize) return [Number(id), read(bias, value, 'logit_bias', id)];
    throw bad(
      'logit_bias',
      `expected token ids below ${vocabSize} as keys, but got ${JSON.stringify(id.slice(0, 80))}`,
    );
  });
  return Object.fromEntries(entries) as Record<number, number>;
}

/** The model's own defaults stand for what the body leaves out. */
export function readSampling(given: z.output<typeof commonFields>, checkpoint: Checkpoint): GenerateOptions {
  const defaults = checkpoint.samplingDefaults;
  return {
    temperature: given.temperature ?? defaults.temperature ?? 1,
    topP: given.top_p ?? defaults.topP,
    topK: given.top_k ?? defaults.topK,
    minP: given.min_p ?? defaults.minP,
    repetitionPenalty: given.repetition_penalty ?? given.repeat_penalty ?? defaults.repetitionPenalty,
    repetitionWindow: given.repeat_last_n ?? undefined,
    seed: given.seed == null || NO_SEEDS.includes(given.seed) ? undefined : given.seed,
    presencePenalty: given.presence_penalty ?? undefined,
    frequencyPenalty: given.frequency_penalty ?? undefined,
    logitBias: given.logit_bias ? readBias(given.logit_bias, checkpoint) : undefined,
    stopTokenIds: given.stop_token_ids ? readTokenIds(given.stop_token_ids, 'stop_token_ids', checkpoint) : undefined,
  };
}

export const reasoningEffort = z.enum(['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max']);
