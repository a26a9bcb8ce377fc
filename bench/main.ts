// npm run bench [-- NAME... --peers --json]
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import type { Comparison } from './compare.js';
import { SUITES } from './suites.js';

const figure = (value: number): string => value.toLocaleString('en', { maximumSignificantDigits: 3 });

function print({ title, unit, rows }: Comparison): void {
  console.log(`\n${title} (${unit}: median, range, ratio to the first)`);
  for (const { name, median, min, max, ratio, minRatio, maxRatio, notes = [] } of rows) {
    const range = `${figure(min)} to ${figure(max)}`;
    const spread = minRatio === maxRatio ? '' : ` (${minRatio?.toFixed(2)} to ${maxRatio?.toFixed(2)})`;
    const line = `  ${name.padEnd(36)}${figure(median).padStart(10)}  ${range.padEnd(24)}${ratio.toFixed(2)}${spread}`;
    console.log([line, ...notes].join('; '));
  }
}

/** In a process of its own, so that it inherits no memory or native library from the suites before it. */
async function runSuite(names: string[], report: (comparison: Comparison) => void): Promise<void> {
  // Standard output is kept for the results.
  const child = fork(new URL('./run-suite.js', import.meta.url), names, { stdio: ['ignore', 2, 2, 'ipc'] });
  await once(child.on('message', report), 'close');
  if (child.exitCode === 0) return;
  console.error(`The benchmark failed: ${names.join(', ')}`);
  process.exitCode = 1;
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { json: { type: 'boolean' }, peers: { type: 'boolean' } },
});
const known = SUITES.flatMap(({ names }) => names);
const unknown = positionals.find((name) => !known.includes(name));
if (unknown) throw new Error(`There is no benchmark "${unknown}". There are: ${known.join(', ')}`);

const machine = `Node ${process.versions.node}, ${cpus().length} x ${cpus()[0]?.model}`;
const comparisons: Comparison[] = [];
if (!values.json) console.log(machine);

for (const { names, hasPeer } of SUITES) {
  const isWhole = hasPeer ? values.peers : positionals.length === 0;
  const chosen = names.filter((name) => isWhole || positionals.includes(name));
  if (chosen.length > 0) await runSuite(chosen, values.json ? (comparison) => comparisons.push(comparison) : print);
}
if (values.json) console.log(JSON.stringify({ machine, comparisons }, null, 2));
