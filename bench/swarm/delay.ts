import { compare, type Comparison } from '../compare.js';
import { openModel } from '../model/rig.js';
import { LocalSwarm } from './nodes.js';
import { delayingProxy, type DelayingProxy, freePort } from './proxy.js';

const DELAY_MS = 25;
const NODES = 3;

/** Each node announces only its proxy, so every connection crosses one: the client's, and those between nodes. */
export default async function* (): AsyncIterable<Comparison> {
  const proxies: DelayingProxy[] = [];
  await using swarm = new LocalSwarm(await openModel(), 'q8_0');
  try {
    for (let share = 0; share < NODES; share++) {
      const port = await freePort();
      const proxy = await delayingProxy(port, DELAY_MS);
      proxies.push(proxy);
      await swarm.serve(share, NODES, '--listen', `127.0.0.1:${port}`, '--announce', `127.0.0.1:${proxy.port}`);
    }
    yield await compare(
      { title: `A token over three nodes in q8_0, with ${DELAY_MS} ms each way on every link`, unit: 'ms', rounds: 3 },
      [false, true].map((pushes) => ({
        name: pushes ? 'with pushes' : 'without pushes',
        round: async () => 1000 / (await swarm.answer({ maxTokens: 24, pushes })).tokensPerSecond!,
      })),
    );
  } finally {
    for (const proxy of proxies) await proxy[Symbol.asyncDispose]();
  }
}
