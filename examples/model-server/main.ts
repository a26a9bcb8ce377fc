// Four handlers in front of a streaming HTTP model server that takes one request at a time.
//   node dist/examples/model-server/main.js
import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { HandlerPool } from 'sepal';
import { createFront } from './front.js';
import { seen, upstream } from './upstream.js';

async function listen(server: Server): Promise<string> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
}

const pool = await HandlerPool.start({
  handler: new URL('./handler.js', import.meta.url),
  size: 4,
  processor: {
    module: new URL('./processor.js', import.meta.url),
    data: { url: await listen(upstream) },
    maxBatchSize: 1,
    maxQueuedTasks: 4,
    maxWaitMs: Infinity, // So that only the length of the queue refuses anybody here.
  },
});
const front = createFront(pool);
const url = await listen(front);
const ask = (prompt: string, signal?: AbortSignal): Promise<Response> =>
  fetch(`${url}?${new URLSearchParams({ prompt }).toString()}`, { signal });

console.log('Four clients ask at once.');
for (const response of await Promise.all(['one', 'two', 'three', 'four'].map((name) => ask(`I am ${name}`)))) {
  console.log(`  handler ${response.headers.get('X-Handler')}: ${await response.text()}`);
}
console.log(`  requests at once on the model server: ${seen.mostAtOnce}`);

console.log('One asks for a long answer, and five more arrive at a queue of four.');
const leaving = new AbortController();
const long = await ask('on '.repeat(3000), leaving.signal);
const waiting = Array.from({ length: 5 }, () => ask('my turn'));
const refused = await Promise.race(waiting);
console.log(`  ${refused.status}, Retry-After ${refused.headers.get('Retry-After')}: ${await refused.text()}`);

console.log('The first disconnects.');
const aborted = once(upstream, 'aborted');
leaving.abort();
await Promise.allSettled([long.text(), aborted]);
console.log(`  requests aborted on the model server: ${seen.aborted}`);
const answers = await Promise.all((await Promise.all(waiting)).filter(({ ok }) => ok).map((each) => each.text()));
console.log(`  answered after it: ${answers.length}`);

await pool.close();
for (const server of [front, upstream]) server.close().closeAllConnections();
