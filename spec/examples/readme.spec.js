import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

describe("the README's example", () => {
  it('prints what its comments say', async () => {
    const files = [...(await readFile('README.md', 'utf8')).matchAll(/```js\n\/\/ (\S+\.mjs)\b.*\n([^]*?)```/g)];
    const folder = await mkdtemp(join(tmpdir(), 'sepal-readme-'));
    try {
      await mkdir(join(folder, 'node_modules'));
      await symlink(process.cwd(), join(folder, 'node_modules', 'sepal'), 'junction');
      for (const [, name, source] of files) await writeFile(join(folder, name), source);
      const { stdout } = await promisify(execFile)(process.execPath, ['main.mjs'], { cwd: folder, timeout: 20_000 });
      const promised = [...files.at(-1)[2].matchAll(/^\/\/ > (.*)$/gm)].map(([, line]) => line);
      assert.deepEqual(stdout.trimEnd().split('\n'), promised);
    } finally {
      await rm(folder, { recursive: true });
    }
  });
});
