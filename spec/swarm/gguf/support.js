import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { openCheckpoint } from 'sepal/model';
import { modelNamed } from '../../architectures/models.js';
import { wholeGreedy } from '../../architectures/whole.js';
import { writeModel } from '../../architectures/write.js';
import { LOCKSTEP, Swarm } from '../support.js';

/** Seeded GGUFs for the enclosing `describe`. Their names have a space and a dot, which no block's UID may have. */
export function useGgufs() {
  let folder;
  before(async () => (folder = await mkdtemp(join(tmpdir(), 'sepal-'))));
  after(() => rm(folder, { recursive: true }));
  return (name, { blocks = modelNamed(name).blocks, ...options } = {}) => {
    const path = join(folder, `${name} ${blocks} ${options.type ?? 'f32'}.gguf`);
    writeModel(path, { ...modelNamed(name), blocks }, options);
    return openCheckpoint(path);
  };
}

/** Its clients are in `LOCKSTEP`, unless they are given another `maxAheadTokens`. */
export class GgufSwarm extends Swarm {
  node(blocks, options) {
    return super.node(blocks, { weights: undefined, handlers: 1, ...options });
  }

  client(options) {
    return super.client({ weights: undefined, ...LOCKSTEP, ...options });
  }

  /** libllama's own answer to a raw prompt. A byte's id is its value. */
  expected(prompt, count) {
    return wholeGreedy(this.model.name, [...Buffer.from(prompt)], count, { context: 1024 });
  }
}

export function keptLog() {
  const lines = [];
  const keep = (_, message) => lines.push(message);
  return { lines, logger: { debug() {}, info: keep, warn: keep } };
}
