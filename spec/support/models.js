import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { openCheckpoint } from 'sepal/model';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';

/** Variants of `tiny`, in folders of their own. */
export class Models {
  #folders = [];

  /** `config` overrides config.json. Each of `files` is a file's JSON, or a function that edits it. */
  async make(config = {}, files = {}) {
    const folder = await mkdtemp(join(tmpdir(), 'sepal-'));
    this.#folders.push(folder);
    await writeSeededCheckpoint(folder, config);
    for (const [name, content] of Object.entries(files)) {
      const path = join(folder, name);
      const json = typeof content === 'function' ? JSON.parse(await readFile(path, 'utf8')) : content;
      if (typeof content === 'function') content(json);
      await writeFile(path, JSON.stringify(json));
    }
    return openCheckpoint(folder);
  }

  remove() {
    return Promise.all(this.#folders.splice(0).map((folder) => rm(folder, { recursive: true })));
  }
}

/** Edits `tiny`'s tokenizer.json: each of these characters gives its id to an added token. */
export const withTokens =
  (names, special = true) =>
  (tokenizer) => {
    for (const [character, content] of Object.entries(names)) {
      const id = tokenizer.model.vocab[character];
      delete tokenizer.model.vocab[character];
      tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id, content, special });
    }
  };
