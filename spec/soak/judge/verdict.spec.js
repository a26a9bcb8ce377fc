import assert from 'node:assert/strict';
import { renderHtml } from '#lib/soak/report/html/page.js';
import { seeded } from '#lib/soak/load/random.js';
import { MAX_SAMPLES } from '#lib/soak/report/types.js';
import { judge } from '#lib/soak/judge/verdict.js';
import { KB, MB, recordOf } from '../support.js';

const heap = (at, options) => judge(recordOf({ 'handler 0/heap': (n) => 5 * MB + at(n) }, options));
const capacity = (n, factor) => factor ** Math.ceil(Math.log(Math.max(1, n)) / Math.log(factor));

describe('the verdict', () => {
  const clean = {
    'a flat heap': () => () => 0,
    'a cache that fills in the first half': (random) => {
      const full = 50_000 * random();
      return (n) => 500 * Math.min(n, full);
    },
    'a sawtooth of any period that the run holds': (random) => {
      const period = 300 + 90_000 * random() ** 3;
      return (n) => 100 * (n % period);
    },
    'heavy noise': (random) => () => 4 * MB * random(),
    'a spike in the last sample': () => (n) => (n === 100_000 ? 50 * MB : 0),
    'memory that is given back': () => (n) => -20 * n,
  };
  const leaks = {
    'two bytes a session': () => (n) => 2 * n,
    'an array that grows in jumps': (random) => {
      const share = 0.5 + random();
      return (n) => 8 * capacity(share * n, 1.5);
    },
    'one jump in the second half': (random) => {
      const at = 54_000 + 40_000 * random();
      return (n) => (n > at ? 200 * KB : 0);
    },
    'growth that starts late': () => (n) => 50 * Math.max(0, n - 85_000),
    'growth beneath a sawtooth': () => (n) => 40 * n + 300 * (n % 2500),
    'growth beneath noise': (random) => (n) => 40 * n + MB * random(),
  };
  for (const [verdict, shapes] of Object.entries({ clean, leak: leaks })) {
    for (const [name, shape] of Object.entries(shapes)) {
      it(`is ${verdict} for ${name}`, () => {
        for (let seed = 0; seed < 100; seed++) {
          const random = seeded(seed, 0);
          const at = shape(random);
          assert.equal(heap((n) => at(n) + 8 * KB * random(), { random }).verdict, verdict, `seed ${seed}`);
        }
      });
    }
  }

  it('gives rates whose interval holds the true one about 95 times in 100', () => {
    let held = 0;
    for (let seed = 0; seed < 200; seed++) {
      const random = seeded(seed, 0);
      const { slope, low, high } = heap((n) => 40 * n + 200 * KB * random()).series[0].trend;
      assert.equal(slope.perStep, slope.perSession / 2);
      assert.ok(Math.abs(slope.perHour / slope.perSession - 6e6) < 1);
      if (low.perSession <= 40 && 40 <= high.perSession) held++;
    }
    assert.ok(held >= 180 && held < 200, `${held} of 200`);
  });

  it('states a smallest leak that it then does see', () => {
    const sawtooth = (n) => 100 * (n % 7001);
    const { perSession } = heap(sawtooth).detectable;
    assert.equal(heap((n) => sawtooth(n) + 1.5 * perSession * n).verdict, 'leak');
    assert.equal(heap((n) => sawtooth(n) + 0.1 * perSession * n).verdict, 'clean');
  });

  it('asks for more when there is little data, and that much is enough', () => {
    for (const [sessions, thresholds] of [[300], [20_000, { bytesPerSession: 0.5 }]]) {
      const { exitCode, headline } = heap(() => 0, { sessions, thresholds });
      assert.equal(exitCode, 3);
      const needed = Number(/needs about ([\d,]+)/.exec(headline)[1].replaceAll(',', ''));
      assert.equal(heap(() => 0, { sessions: needed, thresholds }).verdict, 'clean');
    }
    assert.equal(heap(() => 0, { samples: 5 }).verdict, 'inconclusive');
  });

  it('accuses no noise from a few samples, and still sees a fast leak in them', () => {
    for (let seed = 0; seed < 200; seed++) {
      const random = seeded(seed, 0);
      assert.equal(heap(() => 400 * KB * random(), { samples: 8 }).verdict, 'inconclusive', `seed ${seed}`);
    }
    assert.equal(heap((n) => KB * n, { samples: 8 }).verdict, 'leak');
  });

  it('holds the sum over threads against a threshold', () => {
    const series = { 'handler 0/heap': (n) => 60 * n, 'handler 1/heap': (n) => 60 * n };
    assert.equal(judge(recordOf(series, { thresholds: { bytesPerSession: 100 } })).verdict, 'leak');
    assert.equal(judge(recordOf(series, { thresholds: { bytesPerSession: 130 } })).verdict, 'clean');
  });

  it('sees a leak across restarts, and does not take a refilling cache for one', () => {
    const restarted = (at) => (n) => ({ value: at(n % 30_001), life: Math.floor(n / 30_001) });
    assert.equal(judge(recordOf({ 'handler 0/heap': restarted((n) => 100 * n) })).verdict, 'leak');
    const cache = (n) => 100 * Math.min(n, 28_000);
    assert.equal(judge(recordOf({ 'handler 0/heap': cache, 'handler 1/heap': restarted(cache) })).verdict, 'clean');
  });

  it('judges a swarm by the nodes that stay, when one is replaced too often to be judged', () => {
    const replaced = (n) => ({ value: 5 * MB + 300 * (n % 5001), life: Math.floor(n / 5001) });
    const verdictOf = (at) =>
      judge(recordOf({ 'node 1 scheduler/heap': at, 'node 3 scheduler/heap': replaced })).verdict;
    assert.deepEqual([() => MB, (n) => 10 * n].map(verdictOf), ['clean', 'leak']);
  });

  it('adds an allowance to the floor of its kind of thread and its metric, and of no other', () => {
    const verdictOf = (name, bytesEach, allowances) => {
      const record = recordOf({ [name]: (n) => bytesEach * n });
      record.run.allowances = allowances;
      return judge(record).verdict;
    };
    const allowances = [{ kind: 'renderer', metric: 'heap', amount: MB }];
    assert.equal(verdictOf('renderer 3/heap', 10, allowances), 'clean');
    assert.equal(verdictOf('renderer 3/heap', 30, allowances), 'leak');
    assert.equal(verdictOf('renderer 3/external', 10, allowances), 'leak');
    assert.equal(verdictOf('main/heap', 10, allowances), 'leak');
    assert.equal(verdictOf('main/heap', 2, []), 'leak');
  });

  it("holds a process's native memory against its own heaps", () => {
    const other = { 'process 1/native': () => 0, 'process 1/resident': (n) => KB * n };
    const leaking = { 'process 2/native': (n) => KB * n, 'process 2/resident': (n) => KB * n };
    const { findings } = judge(recordOf({ 'main/heap': () => MB, ...other, ...leaking }));
    assert.equal(findings[0]?.owner, 'process 2');
  });

  it('lets native memory rise with the heaps, and no further', () => {
    const verdictOf = (native, heaps) => {
      const process = { 'process/native': (n) => native * n, 'process/resident': (n) => (native + heaps) * n };
      return judge(recordOf({ 'main/heap': () => MB, ...process })).verdict;
    };
    assert.equal(verdictOf(KB, KB), 'clean');
    assert.equal(verdictOf(KB, 0), 'leak');
    assert.equal(verdictOf(2 * KB, KB), 'leak');
  });

  it('needs native memory and counts to grow steadily', () => {
    const verdictOf = (name, at) => judge(recordOf({ 'main/heap': () => MB, [name]: at })).verdict;
    assert.equal(
      verdictOf('process/native', (n) => KB * n),
      'leak',
    );
    assert.equal(
      verdictOf('process/native', (n) => (n > 80_000 ? 64 * MB : 0)),
      'clean',
    );
    assert.equal(
      verdictOf('process/descriptors', (n) => n / 1000),
      'leak',
    );
    assert.equal(
      verdictOf('pool/sessions', (n) => n / 100),
      'leak',
    );
  });

  it("allows for the slower warm-up of a program's many workers", () => {
    const verdictOf = (workers) => {
      const names = Array.from({ length: workers }, (_, i) => `cluster worker ${i + 1}/heap`);
      const record = recordOf(Object.fromEntries(names.map((name) => [name, (n) => 5 * MB + 3 * n])));
      record.run.command = ['node', 'server.js'];
      return judge(record).verdict;
    };
    assert.deepEqual([verdictOf(1), verdictOf(16)], ['leak', 'clean']);
  });

  it('reports decay without failing the run', () => {
    const record = recordOf({ 'main/heap': () => MB });
    record.timeline.stepsPerSecond = record.timeline.atMs.map((_, i) => 10_000 / (i + 1));
    const { verdict, findings } = judge(record);
    assert.deepEqual([verdict, findings.map(({ kind }) => kind)], ['clean', ['decay']]);
  });

  it('keeps twelve hours of samples in a report of under 5 MB', () => {
    const random = seeded(1, 0);
    const series = {};
    for (let index = 0; index < 8; index++) {
      for (const metric of ['heap', 'external']) series[`handler ${index}/${metric}`] = () => 9 * MB + KB * random();
    }
    for (let gauge = 0; gauge < 40; gauge++) series[`pool/gauge${gauge}`] = () => Math.floor(9 * random());
    series['main/heap'] = (n) => 9 * MB + n / 10;
    const report = judge(recordOf(series, { sessions: 2e8, samples: 12 * 720, durationMs: 12 * 3_600_000 }));
    const { atMs } = report.timeline;
    assert.ok(atMs.length > MAX_SAMPLES / 2 && atMs.length <= MAX_SAMPLES);
    assert.deepEqual([atMs[0], atMs.at(-1)], [0, 12 * 3_600_000]);
    assert.match(report.headline, /^The heap of main grew by 0\.1 B per session/);
    assert.ok(JSON.stringify(report).length + renderHtml(report).length < 5 * MB);
  });
});
