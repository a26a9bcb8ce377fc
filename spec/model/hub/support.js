import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { MockHub } from '../checkpoint/mock-hub.js';

export const NAME = 'owner/model';

/** Starts as a GGUF file does, and repeats nowhere, so that a shifted span differs. */
export const gguf = (bytes, seed = '') =>
  Buffer.concat([
    Buffer.from('GGUF'),
    createHash('shake128', { outputLength: bytes - 4 })
      .update(seed)
      .digest(),
  ]);

export const filesIn = (folder) =>
  (existsSync(folder) ? readdirSync(folder, { recursive: true }) : [])
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile());

/** Gives each spec a hub of its own, as `current.hub`. Call it after `useScratch`. */
export function useHub() {
  const current = {};
  beforeEach(async () => {
    current.hub = await new MockHub().listen();
    process.env.HF_ENDPOINT = current.hub.url;
    delete process.env.HF_HUB_OFFLINE;
  });
  afterEach(() => current.hub.close());
  return current;
}

/** Another process, in which `lib` has the exports of one of the hub's modules. */
export function spawnWith(module, code) {
  const script = `import * as lib from '${import.meta.resolve(`#lib/model/hub/${module}.js`)}'; ${code}`;
  return spawn(process.execPath, ['--input-type=module', '-e', script], {
    stdio: ['pipe', 'pipe', 'inherit'],
    timeout: 30_000,
  });
}
