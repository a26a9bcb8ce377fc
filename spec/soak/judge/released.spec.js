// The fixture is what commit aaaa533 stored and printed for `sepal soak --sessions 8000 --seed 3 --chaos`.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { judgeSamples, summarize } from 'sepal/soak';

const FOLDER = new URL('../fixtures/released/', import.meta.url);

describe('samples that the last release stored', () => {
  it('get the same verdict and figures, also for its scheduler thread', async () => {
    const report = await judgeSamples(fileURLToPath(FOLDER));
    assert.equal(`${summarize(report)}\n`, readFileSync(new URL('summary.txt', FOLDER), 'utf8'));
  });
});
