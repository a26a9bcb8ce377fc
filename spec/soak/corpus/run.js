// npm run test:corpus -- [--seeds 1,2] [--cases map-entry,echo] [--sessions N] [--chaos]
// The reports of trials that go wrong are kept.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { clean, leaks } from './index.js';
import { mistakeIn, trial } from './trial.js';

const all = [...leaks, ...clean];
const { values } = parseArgs({
  options: {
    seeds: { type: 'string', default: '1,2,3,4,5,6,7,8,9,10' },
    cases: { type: 'string', default: all.map(({ name }) => name).join() },
    sessions: { type: 'string', default: '100000' },
    chaos: { type: 'boolean' },
  },
});
const entries = values.cases.split(',').map((name) => {
  const entry = all.find((each) => each.name === name);
  if (!entry) throw new Error(`The corpus has no case "${name}"`);
  return entry;
});

let trials = 0;
let mistakes = 0;
for (const seed of values.seeds.split(',')) {
  for (const entry of entries) {
    const folder = mkdtempSync(join(tmpdir(), `sepal-corpus-${entry.name}-`));
    const report = await trial(entry, { ...values, seed, folder });
    const mistake = mistakeIn(report, entry);
    console.log(`${mistake ? 'FAIL' : 'ok'} ${entry.name}, seed ${seed}: ${report.headline}`);
    trials++;
    if (mistake) console.log(`  ${mistake}; see ${folder} (mistake ${++mistakes})`);
    else rmSync(folder, { recursive: true });
  }
}
console.log(`${trials - mistakes} of ${trials} trials were right`);
process.exitCode = mistakes > 0 ? 1 : 0;
