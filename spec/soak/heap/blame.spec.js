import assert from 'node:assert/strict';
import { readFile, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { blame } from '#lib/soak/heap/blame.js';
import { leaks } from '../corpus/index.js';
import { assertBlames, fixture, snapshotsOf, useFolder } from './support.js';

describe('blame', () => {
  const folder = useFolder();

  describe('on a leak beside a cache that turns over', () => {
    let files;
    before(async () => (files = await snapshotsOf(fixture('beside-cache.js'), folder())));

    it('names only the leak, with its variable, line and path', async () => {
      const [suspect, ...others] = await blame(...files, 1_000);
      assertBlames(suspect, fixture('beside-cache.js'), 'state');
      assert.deepEqual([suspect.kind, suspect.count], ['Date', 1_000]);
      assert.deepEqual(suspect.path, [
        'module beside-cache.js',
        'state: Object',
        '.tenants: Array',
        '[…]: Object',
        '.visits: Array',
        '[…]: Date',
      ]);
      assert.deepEqual(
        others.filter(({ path }) => path.includes('.cache: Map')),
        [],
      );
    });

    it('says that a snapshot is cut short', async () => {
      const cut = join(folder(), 'cut');
      await writeFile(cut, (await readFile(files[0])).subarray(0, -100));
      await assert.rejects(blame(cut, files[1], 1), { code: 'BAD_SNAPSHOT', message: /cut short/ });
    });

    it('refuses a missing file and a huge one', async () => {
      const other = join(folder(), 'other');
      await assert.rejects(blame(files[0], other, 1), {
        code: 'BAD_SNAPSHOT',
        message: /There is no/,
      });
      await writeFile(other, '');
      await truncate(other, 2 ** 30 + 1);
      await assert.rejects(blame(files[0], other, 1), { code: 'SNAPSHOT_TOO_LARGE' });
    });
  });

  it("names a local variable of a long session's generator", async () => {
    const { file, variable, needs } = leaks.find(({ name }) => name === 'long-session');
    const [suspect] = await blame(...(await snapshotsOf(file, folder(), { needs })), 1_000);
    assertBlames(suspect, file, variable);
  });
});
