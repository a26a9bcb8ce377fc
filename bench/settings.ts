// What the environment chooses for a run:
//   SEPAL_BENCH_MODEL          a short name from below, a model's name, or a GGUF file
//   SEPAL_BENCH_ROUNDS         how often each contender runs
//   SEPAL_BENCH_TOKENS         the timed tokens in an answer
//   SEPAL_BENCH_PROMPT_TOKENS  the tokens in the long prompt
//   SEPAL_LLAMA_DIR            where llama.cpp is built, in place of .llama. That needs git, cmake and a C++ compiler
//   SEPAL_RELEASE_DIR          where 0.1.0 is built, in place of ~/.cache/sepal-bench. That needs the full git history
import { blockBytes, type Checkpoint, type WeightType } from 'sepal/model';

/** The short names that SEPAL_BENCH_MODEL takes. */
export const MODELS = {
  '135m': 'HuggingFaceTB/SmolLM2-135M-Instruct',
  granite: 'ibm-granite/granite-3.1-1b-a400m-instruct',
  '1.7b': 'HuggingFaceTB/SmolLM2-1.7B-Instruct',
} as const;

const LARGE_BYTES = 400e6;

/** The model that SEPAL_BENCH_MODEL names, or else the suite's own. */
export function chosenModels(...defaults: string[]): string[] {
  const name = process.env.SEPAL_BENCH_MODEL;
  if (!name) return defaults;
  return [Object.hasOwn(MODELS, name) ? MODELS[name as keyof typeof MODELS] : name];
}

/** The value of SEPAL_BENCH_<name>, if it is set. */
export function chosenCount(name: 'ROUNDS' | 'TOKENS' | 'PROMPT_TOKENS'): number | undefined {
  const text = process.env[`SEPAL_BENCH_${name}`];
  if (!text) return undefined;
  if (!/^[1-9]\d*$/.test(text)) throw new Error(`SEPAL_BENCH_${name} must be a whole number from 1, not "${text}"`);
  return Number(text);
}

/** Safetensors run in q8_0, and a GGUF as it is. */
export const weightsOf = ({ config }: Checkpoint): WeightType | undefined =>
  config.format === 'gguf' ? undefined : 'q8_0';

/** A large model gets less work, so that a suite takes minutes on two cores. */
export function bySize(model: Checkpoint, { small, large }: { small: number; large: number }): number {
  return model.config.blocks * blockBytes(model.config, weightsOf(model)) < LARGE_BYTES ? small : large;
}

/** How many tokens of an answer to time. They come after its first. */
export const timedTokens = (model: Checkpoint, counts: { small: number; large: number }): number =>
  chosenCount('TOKENS') ?? bySize(model, counts);

/** For titles. */
export function showModel(model: Checkpoint): string {
  const [name, weights] = [model.name.split('/').at(-1)!, weightsOf(model)];
  return weights ? `${name} in ${weights}` : name;
}
