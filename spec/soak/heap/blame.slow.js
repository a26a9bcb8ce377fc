import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { blame } from '#lib/soak/heap/blame.js';
import { clean, leaks } from '../corpus/index.js';
import { assertBlames, fixture, snapshotsOf, useFolder } from './support.js';

const FIXTURES = {
  'beside-batch.js': 'startTimes',
  'beside-uneven-cache.js': 'startTimes',
  'closure.js': 'counts',
  'commonjs.cjs': 'requests',
  'exported.js': 'seen',
  'linked-list.js': 'journal',
  'numbers-map.js': 'Stats',
  'process-listener.js': 'sayGoodbye',
  'shared-callback.js': 'expire',
  'sleeper.js': 'refreshLater',
  'string.js': 'log',
  'typed-array.js': 'samples',
  'whole-session.js': 'everyone',
};

describe('blame, on every kind of leak', () => {
  const folder = useFolder();
  const work = 4_000;
  const suspectsOf = async (file, needs) => blame(...(await snapshotsOf(file, folder(), { needs, work })), work);

  const others = Object.entries(FIXTURES).map(([name, variable]) => ({ name, file: fixture(name), variable }));
  for (const { name, file, variable, needs } of [...leaks.filter(({ onHeap }) => onHeap), ...others]) {
    it(`finds ${variable} in ${name}`, async () => assertBlames((await suspectsOf(file, needs))[0], file, variable));
  }

  it('looks inside sessions in flight, and does not blame their number', async () => {
    const { file } = leaks.find(({ name }) => name === 'long-session');
    assertBlames((await suspectsOf(file, 'in-flight'))[0], file, 'history');
    const kinds = (await suspectsOf(clean[0].file, 'in-flight')).map(({ kind }) => kind);
    assert.ok(!kinds.includes('OwnedSession'), kinds.join());
  });

  it('finds one long session among short ones that come and go', async () => {
    const { file } = leaks.find(({ name }) => name === 'long-session');
    assertBlames((await suspectsOf(file, 'mixed'))[0], file, 'history');
  });

  it('names a global', async () => {
    assert.equal((await suspectsOf(fixture('global.js')))[0].variable, 'auditTrail');
  });

  it('puts the larger of two leaks first', async () => {
    const [first, second] = await suspectsOf(fixture('two-leaks.js'));
    assert.deepEqual([first.variable, second.variable], ['large', 'small']);
  });

  // What these hold follows the clock or the collector, so two snapshots of a short run can truly differ. Only the
  // judge, with its many samples, can call them clean, and the corpus checks that it does.
  const varying = ['periodic-flush', 'expiring-cache', 'weak-cache'];
  for (const { name, file } of clean.filter((entry) => !varying.includes(entry.name))) {
    it(`blames nothing in ${name}`, async () => {
      const inFile = (await suspectsOf(file)).filter((suspect) => suspect.file === fileURLToPath(file));
      assert.deepEqual(inFile, []);
    });
  }
});
