import type { GenerateOptions, SwarmClient } from 'sepal/swarm';
import type { Contender } from '../compare.js';
import { MODELS } from '../settings.js';
import { speedOf } from '../swarm/answers.js';
import { promptFor } from './prompts.js';

export const DRAFT_MODEL = MODELS['135m'];

/** Answers with drafts on, and notes how many were kept. The seed is the round's number. */
export function drafting(
  name: string,
  client: SwarmClient,
  prompts: readonly string[],
  options: GenerateOptions,
): Contender {
  let [drafted, kept, tokens] = [0, 0, 0];
  return {
    name,
    async round(round) {
      const result = await client
        .generate(promptFor(prompts, round), { ...options, seed: round, drafts: true })
        .complete();
      drafted += result.draftedTokens;
      kept += result.keptDraftTokens;
      tokens += result.tokenIds.length;
      return speedOf(result);
    },
    note: () => `${showKept(kept, drafted)} in ${tokens} tokens`,
  };
}

export const showKept = (kept: number, drafted: number): string =>
  drafted === 0 ? 'no drafts' : `kept ${kept} of ${drafted} drafts (${Math.round((100 * kept) / drafted)}%)`;
