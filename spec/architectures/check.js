// Checks that the models are fit to test with: node spec/architectures/check.js [NAME_PATTERN] [TYPE]
// Each runs in a process of its own, since libllama's assertions abort.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { modelNamed, MODELS } from './models.js';

const TOKENS = Array.from({ length: 24 }, (_, index) => (index * 71 + 9) % 256);

/** The largest difference between two rows of logits, over the first one's largest magnitude. */
function distance(row, other) {
  // Chameleon masks its image tokens with the lowest float.
  const largest = (values) => values.reduce((top, value) => (value < -1e38 ? top : Math.max(top, Math.abs(value))), 0);
  return largest(row.map((value, id) => value - other[id])) / largest(row);
}

async function checkOne(name, type, folder) {
  const { writeModel } = await import('./write.js');
  const { wholeLogits } = await import('./whole.js');
  const [path] = writeModel(join(folder, 'model.gguf'), modelNamed(name), { type });
  const run = (tokens, chunks) => wholeLogits(path, tokens, { chunks, microBatch: 32 });
  const rows = run(TOKENS, [21, 1]);
  if (!rows.every((row) => row.every(Number.isFinite))) throw new Error('The logits are not finite');
  if (!rows.every((row) => row.some((value) => value !== row[0]))) throw new Error('The logits are constant');
  // Only the first half differs, so the last token must remember more than a window or a convolution does.
  const other = TOKENS.map((token, index) => (index < TOKENS.length / 2 ? 255 - token : token));
  const memory = distance(rows.at(-1), run(other, [21, 1]).at(-1));
  if (!(memory > 0.01)) throw new Error(`Earlier tokens hardly matter: ${memory}`);
  const noise = distance(rows.at(-1), run(TOKENS, [TOKENS.length]).at(-1));
  console.log(`earlier tokens ${memory.toExponential(0)}, other chunks ${noise.toExponential(0)}`);
}

function checkAll(pattern, type) {
  const folder = mkdtempSync(join(tmpdir(), 'sepal-architectures-'));
  for (const { name } of MODELS.filter((model) => new RegExp(pattern).test(model.name))) {
    const child = spawnSync(process.execPath, [fileURLToPath(import.meta.url), name, type, folder], {
      encoding: 'utf8',
      timeout: 60000,
      env: { ...process.env, GGML_NO_BACKTRACE: '1' },
    });
    const reason = /^Error: .*|^.*\.(c|cpp|h):\d+: .*/m.exec(child.stderr)?.[0] ?? child.signal ?? child.stderr;
    console.log(child.status === 0 ? `ok ${name}: ${child.stdout.trim()}` : `FAILED ${name}: ${reason}`);
    if (child.status !== 0) process.exitCode = 1;
  }
  rmSync(folder, { recursive: true });
}

const [name = '', type = 'f32', folder] = process.argv.slice(2);
if (folder) await checkOne(name, type, folder);
else checkAll(name, type);
