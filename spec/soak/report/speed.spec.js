import assert from 'node:assert/strict';
import { hasSpedUp } from '#lib/soak/report/speed.js';

/** A sample every second, after `rate(second)` more sessions. */
function timelineOf(rate) {
  const atMs = Array.from({ length: 40 }, (_, second) => 1000 * second);
  let total = 0;
  return { atMs, sessions: atMs.map((_, second) => (total += second && rate(second))) };
}

describe('a run has sped up', () => {
  it('if its throughput rose in the judged half', () => {
    assert.equal(hasSpedUp(timelineOf((second) => (second < 30 ? 1000 : 1500))), true);
  });

  it('not if it was level, fell, or only warmed up', () => {
    for (const rate of [() => 1000, (second) => 2000 - 20 * second, (second) => (second < 8 ? 200 : 1000)]) {
      assert.equal(hasSpedUp(timelineOf(rate)), false);
    }
  });
});
