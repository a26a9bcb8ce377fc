import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { judgeSamples } from 'sepal/soak';
import { MB, recordOf, temporaryFolder } from '../support.js';

describe('a baseline', () => {
  const temporary = temporaryFolder();
  const file = (name) => join(temporary.path, name);

  /** Stores a clean run whose throughput and median latency are functions of the sample's index. */
  function store(name, { rate = () => 1000, latency = () => 5, heap = 8 * MB, failed = 0, samples } = {}) {
    const record = recordOf({ 'main/heap': () => heap }, { samples });
    const { timeline } = record;
    record.totals.failedSessions = failed;
    timeline.sessionsPerSecond = timeline.atMs.map((_, i) => rate(i));
    timeline.latencyP50Ms = timeline.atMs.map((_, i) => latency(i));
    writeFileSync(file(name), JSON.stringify(record));
    return file(name);
  }

  const compare = (now, then) => judgeSamples(store('now', now), { baseline: store('then', then) });

  it('fails a run that is slower or larger', async () => {
    for (const [now, message] of [
      [{ rate: () => 700 }, /throughput between samples 700 a second, was 1,000 a second/],
      [{ latency: () => 8 }, /median latency 8 ms, was 5 ms/],
      [{ heap: 12 * MB }, /heap and Buffers 12 MB, was 8 MB/],
      [{ failed: 30_000 }, /failures 30.0%, was 0.0%/],
    ]) {
      const { verdict, exitCode, headline } = await compare(now, {});
      assert.deepEqual([verdict, exitCode], ['regression', 1]);
      assert.match(headline, message);
    }
  });

  it('passes a run that is faster, or slower within the noise', async () => {
    const wandering = (i) => 1000 + 400 * Math.sin(i / 4);
    assert.equal((await compare({ rate: () => 3000, latency: () => 1 }, {})).verdict, 'clean');
    assert.equal((await compare({ rate: () => 900, failed: 500 }, {})).verdict, 'clean');
    assert.equal((await compare({ rate: (i) => 0.7 * wandering(i) }, { rate: wandering })).verdict, 'clean');
  });

  it('may be a page that stands alone, or a report', async () => {
    await judgeSamples(store('then'), { report: file('then.html') });
    await judgeSamples(store('then'), { report: file('folder') });
    for (const baseline of [file('then.html'), file('folder/report.json')]) {
      assert.equal((await judgeSamples(store('now', { rate: () => 500 }), { baseline })).verdict, 'regression');
    }
  });

  it('may be what the last release stored', async () => {
    const baseline = 'spec/soak/fixtures/released';
    assert.match((await judgeSamples(baseline, { baseline })).findings[0].message, /^No worse than the baseline/);
  });

  it('needs enough samples on both sides', async () => {
    await assert.rejects(compare({}, { samples: 4 }), { code: 'INVALID_ARGUMENT', message: /too few samples/ });
    assert.equal((await compare({ samples: 4 }, {})).verdict, 'inconclusive');
  });
});
