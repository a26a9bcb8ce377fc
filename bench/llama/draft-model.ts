// One node with a draft model, beside llama.cpp with no draft and with the same one.
import { basename } from 'node:path';
import { openCheckpoint } from 'sepal/model';
import { compare, type Comparison, type Contender } from '../compare.js';
import { DRAFT_MODEL, drafting, showKept } from '../drafts/drafting.js';
import { PROMPTS, promptFor, ROUNDS } from '../drafts/prompts.js';
import { chosenModels, MODELS, showModel, timedTokens } from '../settings.js';
import { story } from '../swarm/answers.js';
import { ALL_THREADS, startWholeNode } from '../swarm/whole-node.js';
import { ggufOf } from './files.js';
import { Llama } from './llama.js';
import { templated } from './prompts.js';

const WARM_UP_TOKENS = 16;

export default async function* (): AsyncIterable<Comparison> {
  const [gguf, draft] = [ggufOf(chosenModels(MODELS['1.7b'])[0]!), ggufOf(DRAFT_MODEL)];
  const model = await openCheckpoint(gguf);
  await using llama = new Llama(gguf, ALL_THREADS);
  await using node = await startWholeNode(model, { draft });
  const { client } = node;
  await story(client, { maxTokens: WARM_UP_TOKENS, drafts: true });
  const tokens = timedTokens(model, { small: 64, large: 48 });
  const lengthOf = (message: string): Promise<number> => client.generate(message).prepare();

  function llamaDrafting(prompts: readonly string[]): Contender {
    let [drafted, kept] = [0, 0];
    return {
      name: 'llama-speculative-simple',
      async round(round) {
        const message = promptFor(prompts, round);
        const result = await llama.speculate(draft, await templated(model, message), tokens);
        if (result.promptTokens !== (await lengthOf(message)))
          throw new Error('llama.cpp and Sepal read different prompts');
        drafted += result.draftedTokens;
        kept += result.keptDraftTokens;
        return result.tokensPerSecond;
      },
      note: () => showKept(kept, drafted),
    };
  }

  for (const [kind, prompts] of Object.entries(PROMPTS)) {
    const title = `${kind}: up to ${tokens} tokens, ${showModel(model)} with drafts by ${basename(draft)}, ${ALL_THREADS} threads`;
    yield await compare({ title, unit: 'tokens/s', rounds: ROUNDS, isWarm: true, lastBesideAll: true }, [
      {
        name: 'llama-bench, no draft',
        round: async (round) => llama.decode(tokens, await lengthOf(promptFor(prompts, round))),
      },
      llamaDrafting(prompts),
      drafting('Sepal, node and client together', client, prompts, { maxTokens: tokens + 1 }),
    ]);
  }
}
