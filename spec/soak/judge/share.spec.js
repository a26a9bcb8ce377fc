import assert from 'node:assert/strict';
import { summarize } from 'sepal/soak';
import { judge } from '#lib/soak/judge/verdict.js';
import { renderHtml } from '#lib/soak/report/html/page.js';
import { KB, recordOf } from '../support.js';

/** The run keeps 100 B of heap and `external` B of buffers for each session, at 100,000 sessions a minute. */
function reportOf(external, bytes, { between, ...more } = {}) {
  const record = recordOf({ 'main/heap': (n) => 100 * n, 'main/external': (n) => external * n });
  const where = { variable: 'seen', file: '/app/server.js', line: 3, path: ['seen: Map'] };
  between ??= { sessions: 10_000, ms: 60_000, bytes };
  record.suspects.main = [{ kind: 'Object', count: 10, bytes, between, ...where, ...more }];
  return judge(record);
}

const shareOf = ({ findings }) => findings[0].suspects[0].share;

describe("a suspect's share of the growth", () => {
  it('is held against the heap and the buffers, and is never above all of it', () => {
    assert.deepEqual([reportOf(0, 800_000), reportOf(300, 800_000), reportOf(0, 2e6)].map(shareOf), [0.8, 0.2, 1]);
  });

  it('goes by the clock where the load between the snapshots was faster, or there was none', () => {
    for (const sessions of [1e6, 0]) {
      assert.equal(shareOf(reportOf(0, 500_000, { between: { sessions, ms: 6000, bytes: 0 } })), 0.5);
    }
  });

  it('is stated beside the package and the nearest line', () => {
    const dependency = { name: '<b>', version: '1.2.3', file: '/app/node_modules/b/index.js', line: 9 };
    const report = reportOf(0, 800_000, { package: dependency });
    assert.match(
      summarize(report),
      /the package <b> 1\.2\.3 \(.*index\.js:9\)\n.*seen in \/app\/server\.js:3\n.*\n.*about 80%/,
    );
    assert.match(renderHtml(report), /Look at the package <code class="variable">&#60;b&#62; 1\.2\.3.*server\.js:3/);
  });

  it('keeps a small one out of the headline, even if nothing else grew between the snapshots', () => {
    const report = reportOf(7000, 14 * KB);
    assert.equal(report.verdict, 'leak');
    assert.match(summarize(report), /^LEAK.*\n +No holder was found.*\n.*14 KB.*under 1%/);
    assert.doesNotMatch(renderHtml(report), /Look at/);
    assert.match(renderHtml(report), /No holder was found/);
  });
});
