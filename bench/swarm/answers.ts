// Answers that benchmarks time, from a client of any build.
import type { GenerateOptions, GenerationResult, SwarmClient } from 'sepal/swarm';
import { bySize, chosenCount } from '../settings.js';

export const STORY = 'Once upon a time, in a village by the sea,';

/** Goes on with `STORY`. */
export const story = (client: SwarmClient, options: GenerateOptions): Promise<GenerationResult> =>
  client.generate(STORY, { raw: true, ...options }).complete();

/** Tokens a second after the first, by the client's clock. */
export function speedOf({ tokensPerSecond, text }: GenerationResult): number {
  if (!tokensPerSecond) throw new Error(`An answer was too short to time: ${JSON.stringify(text)}`);
  return tokensPerSecond;
}

/** The speed of exactly `tokens` tokens of the story, after its first. */
export async function storySpeed(client: SwarmClient, tokens: number): Promise<number> {
  const result = await story(client, { maxTokens: tokens + 1 });
  if (result.finishReason === 'length') return speedOf(result);
  throw new Error(`The story ended after ${result.tokenIds.length} tokens. Set SEPAL_BENCH_TOKENS below that`);
}

/**
 * V8 compiles a step's code over its first several hundred runs, which shows only beside a small model's short steps.
 * Resolves to the length of the story's prompt.
 */
export async function warmUp(client: SwarmClient): Promise<number> {
  const maxTokens = chosenCount('TOKENS') ?? bySize(client.checkpoint, { small: 64, large: 16 });
  const answers = bySize(client.checkpoint, { small: 12, large: 1 });
  for (let i = 1; i < answers; i++) await story(client, { maxTokens });
  return (await story(client, { maxTokens })).promptTokens;
}
