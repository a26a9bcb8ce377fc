import { compare, type Comparison } from '../compare.js';
import { openModel } from '../model/rig.js';
import { bySize, showModel, timedTokens } from '../settings.js';
import { speedOf, warmUp } from '../swarm/answers.js';
import { ALL_THREADS, startWholeNode } from '../swarm/whole-node.js';
import { drafting } from './drafting.js';
import { PROMPTS, promptFor } from './prompts.js';

const TEMPERATURE = 1;

/** The default drafts where they have least to gain: sampled chat seldom repeats itself, and one node has no links. */
export default async function* (): AsyncIterable<Comparison> {
  const model = await openModel();
  await using node = await startWholeNode(model);
  const { client } = node;
  await warmUp(client);
  const tokens = timedTokens(model, { small: 128, large: 48 });
  const options = { maxTokens: tokens + 1, temperature: TEMPERATURE };
  const title = `Chat at temperature ${TEMPERATURE}: up to ${tokens} tokens, ${showModel(model)} on one node, ${ALL_THREADS} threads`;
  yield await compare({ title, unit: 'tokens/s', rounds: bySize(model, { small: 12, large: 4 }), isWarm: true }, [
    {
      name: 'no drafts',
      round: async (round) =>
        speedOf(await client.generate(promptFor(PROMPTS.Chat, round), { ...options, seed: round }).complete()),
    },
    drafting('default drafts', client, PROMPTS.Chat, options),
  ]);
}
