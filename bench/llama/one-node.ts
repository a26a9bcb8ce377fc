import { openCheckpoint } from 'sepal/model';
import { compare, type Comparison } from '../compare.js';
import { bySize, chosenModels, MODELS, showModel, timedTokens } from '../settings.js';
import { storySpeed, warmUp } from '../swarm/answers.js';
import { ALL_THREADS, startWholeNode } from '../swarm/whole-node.js';
import { ggufOf } from './files.js';
import { Llama } from './llama.js';

async function decode(gguf: string): Promise<Comparison> {
  const model = await openCheckpoint(gguf);
  await using llama = new Llama(gguf, ALL_THREADS);
  await using node = await startWholeNode(model);
  const depth = await warmUp(node.client);
  const tokens = timedTokens(model, { small: 64, large: 32 });
  const title = `Decoding ${tokens} tokens after ${depth} without drafts, ${showModel(model)}, ${ALL_THREADS} threads`;
  return await compare({ title, unit: 'tokens/s', rounds: bySize(model, { small: 7, large: 5 }), isWarm: true }, [
    { name: 'llama-bench', round: () => llama.decode(tokens, depth) },
    { name: 'Sepal, node and client together', round: () => storySpeed(node.client, tokens) },
  ]);
}

export default async function* (): AsyncIterable<Comparison> {
  for (const model of chosenModels(...Object.values(MODELS))) yield await decode(ggufOf(model));
}
