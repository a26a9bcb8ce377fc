// npm run bench [-- NAME... --peers --json]
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import type { Comparison } from './compare.js';

const SUITES: Record<string, () => Promise<{ default: () => AsyncIterable<Comparison> }>> = {
  pushes: () => import('./pool/pushes/index.js'),
  steps: () => import('./pool/steps/index.js'),
  growth: () => import('./pool/growth.js'),
  reuse: () => import('./reuse/index.js'),
  batching: () => import('./model/batching.js'),
  slices: () => import('./model/slices.js'),
  weights: () => import('./model/weights.js'),
  decode: () => import('./swarm/decode.js'),
  threads: () => import('./swarm/threads.js'),
  failover: () => import('./swarm/failover.js'),
  delay: () => import('./swarm/delay.js'),
  tasks: () => import('./pool/tasks/index.js'),
  llama: () => import('./llama/index.js'),
  petals: () => import('./petals/index.js'),
};
/** They build or install another program, so they run only by name or with --peers. */
const PEERS = ['tasks', 'llama', 'petals'];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { json: { type: 'boolean' }, peers: { type: 'boolean' } },
});
const unknown = positionals.find((name) => !Object.hasOwn(SUITES, name));
if (unknown) throw new Error(`There is no benchmark "${unknown}". There are: ${Object.keys(SUITES).join(', ')}`);

const figure = (value: number): string => value.toLocaleString('en', { maximumSignificantDigits: 3 });
const machine = `Node ${process.versions.node}, ${cpus().length} x ${cpus()[0]?.model}`;
const comparisons: Comparison[] = [];
if (!values.json) console.log(machine);

const names = positionals.length > 0 ? positionals : Object.keys(SUITES).filter((name) => !PEERS.includes(name));
for (const name of new Set([...names, ...(values.peers ? PEERS : [])])) {
  for await (const comparison of (await SUITES[name]!()).default()) {
    comparisons.push(comparison);
    if (values.json) continue;
    console.log(`\n${comparison.title} (${comparison.unit}: median, range, ratio to the first)`);
    for (const { name, median, min, max, ratio, minRatio, maxRatio } of comparison.rows) {
      const range = `${figure(min)} to ${figure(max)}`;
      const spread = minRatio === maxRatio ? '' : ` (${minRatio?.toFixed(2)} to ${maxRatio?.toFixed(2)})`;
      console.log(
        `  ${name.padEnd(36)}${figure(median).padStart(10)}  ${range.padEnd(24)}${ratio.toFixed(2)}${spread}`,
      );
    }
  }
}
if (values.json) console.log(JSON.stringify({ machine, comparisons }, null, 2));
