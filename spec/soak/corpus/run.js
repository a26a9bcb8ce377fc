// npm run test:corpus -- [--seeds 1,2] [--cases map-entry,echo] [--in pool,express] [--sessions N] [--chaos] [--busy]
// `--busy` keeps every core busy meanwhile. The reports of trials that go wrong are kept.
import { mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { Worker } from 'node:worker_threads';
import { clean, inServers, leaks } from './index.js';
import { mistakeIn, trial } from './trial.js';

const PLACES = ['pool', 'express', 'fastify', 'ws', 'worker', 'cluster'];
const NAMES = [...leaks, ...clean].map(({ name }) => name);
const { values } = parseArgs({
  options: {
    seeds: { type: 'string', default: '1,2,3,4,5' },
    cases: { type: 'string', default: NAMES.join() },
    in: { type: 'string', default: PLACES.join() },
    sessions: { type: 'string', default: '100000' },
    chaos: { type: 'boolean' },
    busy: { type: 'boolean' },
  },
});

function chosen(flag, known) {
  const names = values[flag].split(',');
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`--${flag} takes ${known.join(', ')}, not "${unknown}"`);
  return names;
}

const [cases, places] = [chosen('cases', NAMES), chosen('in', PLACES)];
if (values.busy) for (let i = 0; i < availableParallelism(); i++) new Worker('for (;;);', { eval: true }).unref();

let trials = 0;
let mistakes = 0;
for (const seed of values.seeds.split(',')) {
  for (const entry of [...leaks, ...clean, ...inServers(Number(seed))]) {
    const { name, server: place = 'pool' } = entry;
    if (!cases.includes(name) || !places.includes(place)) continue;
    const folder = mkdtempSync(join(tmpdir(), `sepal-corpus-${name}-`));
    const report = await trial(entry, { ...values, seed, folder });
    const mistake = mistakeIn(report, entry);
    console.log(`${mistake ? 'FAIL' : 'ok'} ${name} in ${place}, seed ${seed}: ${report.headline}`);
    trials++;
    if (mistake) console.log(`  ${mistake}; see ${folder} (mistake ${++mistakes})`);
    else rmSync(folder, { recursive: true });
  }
}
console.log(`${trials - mistakes} of ${trials} trials were right`);
process.exitCode = mistakes > 0 || trials === 0 ? 1 : 0;
