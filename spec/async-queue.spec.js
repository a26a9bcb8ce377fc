import assert from 'node:assert/strict';
import { AsyncQueue, DONE } from '#lib/async-queue.js';

const item = (value) => ({ done: false, value });
const broken = () => new Error('broken');

describe('AsyncQueue', () => {
  it('gives items in order, whether the read or the item comes first', async () => {
    const queue = new AsyncQueue();
    const early = [queue.next(), queue.next()];
    for (const value of ['a', 0, undefined, null]) queue.add(value);
    assert.equal(queue.size, 2);
    assert.deepEqual(await Promise.all([...early, queue.next(), queue.next()]), ['a', 0, undefined, null].map(item));
  });

  it('ends after what is queued, and takes nothing more', async () => {
    const queue = new AsyncQueue();
    queue.add(1);
    queue.end();
    queue.add(2);
    assert.deepEqual([await queue.next(), await queue.next()], [item(1), DONE]);
  });

  it('throws after what is queued, whether it fails before or after its end', async () => {
    for (const order of [
      ['fail', 'end'],
      ['end', 'fail'],
    ]) {
      const queue = new AsyncQueue();
      queue.add(1);
      for (const method of order) queue[method](broken);
      assert.deepEqual(await queue.next(), item(1));
      await assert.rejects(queue.next(), /broken/);
    }
  });

  it('settles waiting reads, and one that nobody awaits is no unhandled rejection', async () => {
    const [ended, failed] = [new AsyncQueue(), new AsyncQueue()];
    const reads = [ended.next(), failed.next()];
    ended.end();
    failed.fail(broken);
    await new Promise(setImmediate);
    assert.equal(await reads[0], DONE);
    await assert.rejects(reads[1], /broken/);
  });

  it('tells a subclass of each item that is read, and of none that is cleared', async () => {
    const taken = [];
    const queue = new (class extends AsyncQueue {
      take(value) {
        taken.push(value);
        return super.take(value);
      }
    })();
    const first = queue.next();
    for (const value of [1, 2, 3]) queue.add(value);
    await Promise.all([first, queue.next()]);
    queue.clear();
    assert.deepEqual([taken, queue.size], [[1, 2], 0]);
  });
});
