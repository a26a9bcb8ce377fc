import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { COMMAND, contentsOf, declarationOf, ENTRY_POINTS } from '../../dist/.ci/sepal-pool/contents.js';
import { temporaryFolder } from '../soak/support.js';

describe('the contents of sepal-pool', () => {
  const temporary = temporaryFolder();
  const entries = Object.values(ENTRY_POINTS);
  const ROOTS = [...entries, ...entries.map(declarationOf), COMMAND];

  /** The contents of a library that has these files, and otherwise empty entry points. */
  function contentsWith(files) {
    for (const [file, code] of [...ROOTS.map((root) => [root, '']), ...Object.entries(files)]) {
      mkdirSync(dirname(join(temporary.path, file)), { recursive: true });
      writeFileSync(join(temporary.path, file), code);
    }
    const contents = contentsOf(temporary.path);
    return { ...contents, files: contents.files.filter((file) => !ROOTS.includes(file)) };
  }

  it('need only these packages. Before adding one, see that `npm run test:package` stays under 10 MB', () => {
    const packages = ['acorn', 'comlink', 'commander', 'p-queue', 'piscina', 'superstruct', 'undici'];
    assert.deepEqual(contentsOf('dist/lib').packages, packages);
  });

  it('follow every way of loading a file, and no comment or other text', () => {
    const contents = contentsWith({
      'soak/index.js': `export * from '../a.js'; import 'node:fs'; // import 'commented'
        await import('@scope/lazy/part'); ownFile('b.cjs'); new URL('../c.css', import.meta.url);
        Buffer.from('text'); createRequire(import.meta.url)('required');`,
      'a.js': "import one from 'imported'; import './soak/index.js';",
      'b.cjs': "require('plain'); require.resolve('./d.cjs');",
      'c.css': "@import 'no script';",
      'd.cjs': '',
      'index.d.ts': "export type { E } from './e.cjs';",
      'e.d.cts': "export declare class E { #private; f: import('typed').F; }",
      'unused.js': '',
    });
    assert.deepEqual(contents, {
      files: ['a.js', 'b.cjs', 'c.css', 'd.cjs', 'e.d.cts'],
      packages: ['@scope/lazy', 'imported', 'plain', 'required', 'typed'],
    });
  });

  for (const [what, code, message] of [
    ['a file of the model', "import './model/index.js'", /index\.js -> a\.js -> model\/index\.js: It is no part/],
    ['a missing file', "ownFile('gone.js')", /a\.js -> gone\.js: ENOENT/],
    ['a file whose name is computed', 'ownFile(name)', /a\.js: ownFile must be given a plain string/],
  ]) {
    it(`are refused for ${what}, with the imports that lead to it`, () => {
      assert.throws(() => contentsWith({ 'index.js': "import './a.js'", 'a.js': code }), { message });
    });
  }
});
