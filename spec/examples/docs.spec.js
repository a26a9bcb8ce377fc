// Each `js` block of these pages is a file, named in its first line. It replaces an earlier file of that name on its
// page. A block whose name begins with `main` is run, with the files above it, and must print its `// > ` lines.
import assert from 'node:assert/strict';
import { blocksOf, fileNameOf, textsIn, useProject } from './support.js';

const PAGES = ['docs/pool.md', 'docs/processors.md'];

const isProgram = (text) => /^\/\/ main/.test(text);

for (const page of PAGES) {
  describe(`the examples in ${page}`, function () {
    this.timeout(120_000);
    const project = useProject();
    const texts = textsIn(blocksOf(page), 'js');

    it('each name their file, and are followed by a run', () => {
      const notRun = new Set();
      for (const text of texts) {
        const name = fileNameOf(text);
        assert.ok(!notRun.has(name), `${name} is replaced before any run`);
        if (isProgram(text)) notRun.clear();
        else notRun.add(name);
      }
      assert.deepEqual([...notRun], []);
    });

    for (const [index, text] of texts.entries()) {
      if (!isProgram(text)) continue;
      it(`print what block ${index + 1} says: ${text.slice(3, text.indexOf('\n'))}`, async () => {
        for (const file of texts.slice(0, index + 1)) project.write(file);
        await project.expectOutput(fileNameOf(text), text);
      });
    }
  });
}
