import { compare, type Comparison } from '../compare.js';
import { openModel } from '../model/rig.js';
import { LocalSwarm } from './nodes.js';

export default async function* (): AsyncIterable<Comparison> {
  const model = await openModel();
  await using one = new LocalSwarm(model, 'f32');
  await using two = new LocalSwarm(model, 'f32');
  await using three = new LocalSwarm(model, 'f32');
  const swarms = [one, two, three];
  for (const [i, swarm] of swarms.entries()) {
    for (let share = 0; share <= i; share++) await swarm.serve(share, i + 1);
    await swarm.warmUp();
  }
  yield await compare(
    { title: 'Decoding 64 tokens in f32, on loopback, one thread for each node', unit: 'tokens/s', rounds: 5 },
    swarms.map((swarm) => ({
      name: `${swarm.nodes.size} node${swarm.nodes.size > 1 ? 's' : ''}`,
      round: async () => (await swarm.answer({ maxTokens: 64 })).tokensPerSecond,
    })),
  );
}
