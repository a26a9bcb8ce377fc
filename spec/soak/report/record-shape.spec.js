import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { judgeSamples } from 'sepal/soak';
import { recordOf, temporaryFolder } from '../support.js';

describe('stored samples', () => {
  const temporary = temporaryFolder();

  function judge(change) {
    const record = recordOf({ 'main/heap': () => 0 });
    change(record);
    writeFileSync(join(temporary.path, 'samples.json'), JSON.stringify(record).replace('"huge"', '1e999'));
    return judgeSamples(temporary.path);
  }

  for (const [what, change, message] of [
    ['a missing field', (record) => delete record.totals.steps, /json: totals\.steps: /],
    ['a number that is not finite', (record) => (record.timeline.atMs[3] = 'huge'), /timeline\.atMs\.3: .*Infinity/],
    ['too many samples', (record) => (record.timeline.atMs = Array(401).fill(0)), /timeline\.atMs: .*400/],
    ['a short series', (record) => record.series[0].values.pop(), /json: Its series differ in length$/],
    ['a long wrong value', (record) => (record.ended = 'x'.repeat(1e6)), /json: ended: .{1,200}$/],
  ]) {
    it(`are refused for ${what}`, () => assert.rejects(judge(change), { code: 'INVALID_ARGUMENT', message }));
  }

  it('lose the fields that no record has', async () => {
    assert.ok(!('extra' in (await judge((record) => (record.totals.extra = 1))).totals));
  });
});
