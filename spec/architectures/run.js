// Compares every model with the reference: npm run test:architectures -- [--write] [NAME_PATTERN]
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { MODELS } from './models.js';
import { withTable } from './table.js';

const CHILD = fileURLToPath(new URL('child.js', import.meta.url));
const PAGE = new URL('../../docs/architectures.md', import.meta.url);

function compareInChild({ name }, type) {
  const folder = mkdtempSync(join(tmpdir(), 'sepal-architectures-'));
  const began = Date.now();
  const child = spawnSync(process.execPath, [CHILD, name, type, folder], {
    encoding: 'utf8',
    timeout: 300_000,
    env: { ...process.env, GGML_NO_BACKTRACE: '1', XDG_CACHE_HOME: folder },
  });
  rmSync(folder, { recursive: true });
  const label = `${name} in ${type}, ${((Date.now() - began) / 1000).toFixed(1)} s`;
  if (child.status !== 0) {
    const reason = /^\w*Error\b.*|^.*\.(c|cpp|h):\d+: .*/m.exec(child.stderr)?.[0] ?? child.signal ?? child.stderr;
    return void console.log(`FAILED ${label}: ${reason}`);
  }
  const result = JSON.parse(child.stdout);
  console.log(`ok ${label}: ${result.cuts.length - 2} cuts, within ${result.noise.toExponential(0)}`);
  return result;
}

const { values, positionals } = parseArgs({ options: { write: { type: 'boolean' } }, allowPositionals: true });
const models = MODELS.filter(({ name }) => new RegExp(positionals[0] ?? '').test(name));
const results = models.flatMap((model) => {
  // PLM is the one that must do without flash attention, which f32 never uses.
  const types = model.quick || model.name === 'plm' ? ['f32', 'q8_0'] : ['f32'];
  const [result, ...others] = types.map((type) => compareInChild(model, type));
  return result && others.every(Boolean) ? [{ model, ...result }] : [];
});
const split = results.filter(({ cuts }) => cuts.length > 2).length;
console.log(`${split} split, ${results.length - split} run only whole, ${models.length - results.length} failed`);
if (models.length === 0 || results.length < models.length) process.exitCode = 1;

if (results.length === MODELS.length) {
  const page = readFileSync(PAGE, 'utf8');
  const fresh = withTable(page, results);
  if (values.write) writeFileSync(PAGE, fresh);
  else if (fresh !== page) {
    console.log('The table in docs/architectures.md is stale. Run this again with --write');
    process.exitCode = 1;
  }
}
