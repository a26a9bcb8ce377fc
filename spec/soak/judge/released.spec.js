// The fixture is what commit aaaa533 stored and printed for `sepal soak --sessions 8000 --seed 3 --chaos`.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { judgeSamples, summarize } from 'sepal/soak';
import { recordOf, temporaryFolder } from '../support.js';

const FOLDER = new URL('../fixtures/released/', import.meta.url);

describe('samples that the last release stored', () => {
  it('get the same verdict and figures, also for its scheduler thread', async () => {
    const report = await judgeSamples(fileURLToPath(FOLDER));
    assert.equal(`${summarize(report)}\n`, readFileSync(new URL('summary.txt', FOLDER), 'utf8'));
  });

  describe('list no allowances, and keep those of their scenario', () => {
    const temporary = temporaryFolder();

    async function verdictOf(name, bytesEach, run) {
      const record = recordOf({ [name]: (n) => bytesEach * n });
      Object.assign(record.run, { allowances: undefined, ...run });
      writeFileSync(join(temporary.path, 'samples.json'), JSON.stringify(record));
      return (await judgeSamples(temporary.path)).verdict;
    }

    it('on the main thread', async () => {
      assert.equal(await verdictOf('main/heap', 2), 'clean');
      assert.equal(await verdictOf('main/heap', 3), 'leak');
      assert.equal(await verdictOf('handler 0/heap', 2), 'leak');
    });

    it('in a swarm', async () => {
      const scenarios = ['swarm'];
      assert.equal(await verdictOf('node 2 handler 0/heap', 4, { scenarios }), 'clean');
      assert.equal(await verdictOf('main/external', 15, { scenarios, chaos: true }), 'clean');
      assert.equal(await verdictOf('main/external', 15, { scenarios }), 'leak');
      assert.equal(await verdictOf('main/external', 30, { scenarios, chaos: true }), 'leak');
    });
  });
});
