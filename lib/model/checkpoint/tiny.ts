import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { cacheHome, unwritable } from './files.js';
import { writeSeededCheckpoint } from './seeded.js';

/** Raise it with any change to what `writeSeededCheckpoint` writes, so that no older copy is used. */
const EDITION = 2;

/** The folder of the model `tiny`, which is written on first use. */
export async function tinyFolder(): Promise<string> {
  const cache = resolve(cacheHome(), 'sepal');
  const folder = join(cache, `tiny-${EDITION}`);
  if (existsSync(join(folder, 'config.json'))) return folder;
  let draft;
  try {
    await mkdir(cache, { recursive: true });
    draft = await mkdtemp(`${folder}.`);
    await writeSeededCheckpoint(draft);
    await rename(draft, folder);
  } catch (error) {
    // Of several processes, one renames first, and all wrote the same bytes.
    if (!existsSync(join(folder, 'config.json'))) throw unwritable(cache, error);
  } finally {
    if (draft) await rm(draft, { recursive: true, force: true });
  }
  return folder;
}
