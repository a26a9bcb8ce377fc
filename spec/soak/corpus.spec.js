// A quick part of `npm run test:corpus`.
import assert from 'node:assert/strict';
import { clean, leaks } from './corpus/index.js';
import { mistakeIn, trial } from './corpus/trial.js';
import { temporaryFolder } from './support.js';

describe('the corpus', function () {
  this.timeout(180_000);
  const temporary = temporaryFolder();

  for (const [name, sessions] of Object.entries({ buffers: 2000, 'shared-manager': 12_000, 'large-warm-up': 5000 })) {
    it(`gets ${name} right`, async () => {
      const entry = [...leaks, ...clean].find((each) => each.name === name);
      const report = await trial(entry, { sessions, seed: 1, folder: temporary.path });
      assert.equal(mistakeIn(report, entry), undefined, report.headline);
    });
  }
});
