import type { Checkpoint } from 'sepal/model';
import type { SwarmClient } from 'sepal/swarm';
import { compare, type Comparison } from '../compare.js';
import { STORY } from '../swarm/answers.js';
import { LocalSwarm } from '../swarm/nodes.js';
import { PetalsSwarm } from './petals.js';

const TOKENS = 24;

interface Answers {
  /** For each session. */
  readonly tokenIds: number[][];
  /** From the first token of any session to the last. */
  readonly spanMs: number;
}

async function decode(client: SwarmClient, sessions: number): Promise<Answers> {
  const times: number[] = [];
  const answers = Array.from({ length: sessions }, async () => {
    const generation = client.generate(STORY, { raw: true, maxTokens: TOKENS });
    for await (const _ of generation) times.push(performance.now());
    return generation.result.tokenIds;
  });
  return { tokenIds: await Promise.all(answers), spanMs: times.at(-1)! - times[0]! };
}

export default async function* (model: Checkpoint): AsyncIterable<Comparison> {
  const { blocks } = model.config;
  await using petals = new PetalsSwarm();
  await using sepal = new LocalSwarm(model, { weights: 'f32' });
  await Promise.all([petals.serve(0, blocks / 2), sepal.serve(0, 2)]);
  await Promise.all([petals.serve(blocks / 2, blocks), sepal.serve(1, 2)]);
  const call = petals.client();
  const client = await sepal.client();

  let expected: string | undefined;
  function rate({ tokenIds, spanMs }: Answers): number {
    expected ??= tokenIds[0]!.join();
    if (tokenIds.some((ids) => ids.join() !== expected)) throw new Error('Petals and Sepal chose different tokens');
    return (1000 * tokenIds.length * (tokenIds[0]!.length - 1)) / spanMs;
  }

  for (const sessions of [1, 4]) {
    const title = `Decoding ${sessions} x ${TOKENS} tokens at once, ${model.name} in f32 on two nodes, one thread each`;
    yield compare({ title, unit: 'tokens/s', rounds: sessions === 1 ? 5 : 3 }, [
      { name: 'Petals', round: async () => rate(await call('decode', STORY, TOKENS, sessions)) },
      { name: 'Sepal', round: async () => rate(await decode(client, sessions)) },
    ]);
  }
}
