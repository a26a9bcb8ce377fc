import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { compare, type Comparison } from '../compare.js';
import { openModel } from '../model/rig.js';
import { timedTokens, weightsOf } from '../settings.js';
import { storySpeed, warmUp } from './answers.js';
import { LocalSwarm } from './nodes.js';

/** The default number of threads beside fixed ones, while other work takes no core, one, or all. */
export default async function* (): AsyncIterable<Comparison> {
  const model = await openModel();
  const tokens = timedTokens(model, { small: 48, large: 16 });
  const cores = availableParallelism();
  const settings = [...new Set([1, Math.max(1, cores - 1), cores]), 'default' as const];
  const swarms = settings.map((threads) => new LocalSwarm(model, { weights: weightsOf(model), threads }));
  const spinners: Worker[] = [];
  try {
    for (const swarm of swarms) {
      await swarm.serve(0, 1);
      await warmUp(await swarm.client());
    }
    for (const taken of new Set([0, 1, cores])) {
      while (spinners.length < taken) spinners.push(new Worker('for (;;);', { eval: true }));
      yield await compare(
        {
          title: `Decoding ${tokens} tokens, ${taken} of ${cores} cores taken`,
          unit: 'tokens/s',
          rounds: 5,
          againstBest: true,
        },
        swarms.map((swarm, i) => ({
          name: settings[i] === 'default' ? 'The default' : `--threads ${settings[i]}`,
          round: async () => storySpeed(await swarm.client(), tokens),
        })),
      );
    }
  } finally {
    await Promise.all(spinners.map((spinner) => spinner.terminate()));
    await Promise.all(swarms.map((swarm) => swarm[Symbol.asyncDispose]()));
  }
}
