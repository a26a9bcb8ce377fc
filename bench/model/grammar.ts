import { compileGrammar, type Grammar } from 'sepal/model';
import { z } from 'zod';
import { compare, type Comparison, type Contender } from '../compare.js';
import { bySize, showModel, timedTokens } from '../settings.js';
import { speedOf, warmUp } from '../swarm/answers.js';
import { ALL_THREADS, startWholeNode } from '../swarm/whole-node.js';
import { openModel } from './rig.js';

const PROMPT = 'List fifty people as JSON, each with a name, an age, a role, an email address and a short story.';

const person = z.object({
  name: z.string().max(40),
  age: z.int().min(0).max(120),
  role: z.enum(['author', 'editor', 'reader']),
  email: z.email(),
  story: z.string(),
});
const people = { json: z.toJSONSchema(z.array(person).min(50)), label: 'The people', strict: true };
const call = { sequence: ['<tool_call>', people, '</tool_call>'] };

/** What a grammar costs while decoding. Drafts are off, since they gain more from JSON than from prose. */
export default async function* (): AsyncIterable<Comparison> {
  const model = await openModel();
  await using node = await startWholeNode(model);
  const { client } = node;
  await warmUp(client);
  const tokens = timedTokens(model, { small: 128, large: 48 });
  for (const temperature of [0, 1]) {
    const options = { maxTokens: tokens + 1, temperature, drafts: false };
    const contender = (name: string, grammar?: Grammar): Contender => ({
      name,
      round: async (seed) => speedOf(await client.generate(PROMPT, { ...options, seed, grammar }).complete()),
    });
    const title = `Grammars at temperature ${temperature}: up to ${tokens} tokens, ${showModel(model)} on one node, ${ALL_THREADS} threads`;
    yield await compare({ title, unit: 'tokens/s', rounds: bySize(model, { small: 8, large: 4 }) }, [
      contender('no grammar'),
      contender(
        'text that may call a tool',
        compileGrammar({ sequence: [{ textWithout: ['<tool_call>'] }, { repeat: call, min: 0 }] }),
      ),
      contender('a JSON schema', compileGrammar(people)),
    ]);
  }
}
