import { compare, type Comparison } from '../compare.js';
import { openModel } from '../model/rig.js';
import { STORY, story } from './answers.js';
import { LocalSwarm } from './nodes.js';

const CONTEXT_TOKENS = 200;
const NODES = 3;

/** The longest wait for a token once the context is reached. The node at `victim` on the route is killed then, and a spare takes over. */
async function longestPause(swarm: LocalSwarm, victim: number | undefined): Promise<number> {
  if (victim !== undefined) await swarm.serve(victim, NODES);
  const generation = (await swarm.client()).generate(`${STORY} `.repeat(14), { raw: true, maxTokens: 64 });
  let killed: Promise<void> | undefined;
  let lastMs: number | undefined;
  let longestMs = 0;
  for await (const _ of generation) {
    const { promptTokens, tokenIds, route } = generation.result;
    if (promptTokens + tokenIds.length < CONTEXT_TOKENS) continue;
    longestMs = Math.max(longestMs, performance.now() - (lastMs ?? Infinity));
    lastMs = performance.now();
    killed ??= [...swarm.nodes].find(({ address }) => address === route[victim ?? -1]?.address)?.kill();
  }
  await killed;
  if (generation.result.failovers !== (victim === undefined ? 0 : 1)) throw new Error('The kill missed the answer');
  return longestMs;
}

export default async function* (): AsyncIterable<Comparison> {
  const model = await openModel();
  for (const weights of ['q8_0', 'f32'] as const) {
    await using swarm = new LocalSwarm(model, { weights });
    for (let share = 0; share < NODES; share++) await swarm.serve(share, NODES);
    await story(await swarm.client(), { maxTokens: 16 });
    const title = `The longest wait for a token at ${CONTEXT_TOKENS} tokens of context, ${model.name} in ${weights} on three node processes, without drafts`;
    yield compare({ title, unit: 'ms', rounds: 3, isWarm: true }, [
      { name: 'undisturbed', round: () => longestPause(swarm, undefined) },
      ...['first', 'middle', 'last'].map((which, i) => ({
        name: `the ${which} node is killed`,
        round: () => longestPause(swarm, i),
      })),
    ]);
  }
}
