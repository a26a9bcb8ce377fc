import assert from 'node:assert/strict';
import { processorLimits } from '#lib/compute/options.js';
import { Answer } from '#lib/compute/protocol.js';
import { Scheduler } from '#lib/compute/scheduler.js';
import { Simulation } from './simulation.js';

/** The rules with one ready processor, a clock that the spec moves, and a session for each task. */
function rules(options) {
  const world = { nowMs: 0, calls: [], outcomes: {}, replaced: [] };
  const noop = () => {};
  const scheduler = new Scheduler(processorLimits({ module: 'unused', ...options }), {
    settle: (task, value) => (world.outcomes[task.id] = task.outcome === 'completed' ? 'completed' : value),
    run: (call) => world.calls.push(call),
    replace: (_processor, why) => world.replaced.push(why),
    ...{ answer: noop, interrupt: noop, discard: noop, release: noop, lose: noop },
  });
  const { dispatcher, ledger } = scheduler;
  for (const processor of ledger.processors) dispatcher.up(processor, false);
  let tickets = 0;
  return Object.assign(world, {
    ledger,
    next: () => dispatcher.next(world.nowMs),
    submit(id, { priority = 0, cost = 1 } = {}) {
      const request = [id, id, 8, priority, cost, id, undefined, false, false];
      scheduler.submit(scheduler.session(null, tickets, id), tickets++, request, world.nowMs);
    },
    /** Answers the oldest call after `ms`, and returns its tasks' ids. `remaining` suspends those that it gives a cost. */
    finish(ms = 0, remaining = () => undefined) {
      world.next();
      world.nowMs += ms;
      const call = world.calls.shift();
      const values = call.tasks.map(remaining);
      const answers = values.map((value) => (value === undefined ? Answer.OUTPUT : Answer.MORE));
      dispatcher.returned(call, [answers, values, undefined], world.nowMs);
      return call.tasks.map((task) => task.id).join(' ');
    },
  });
}

describe("the scheduler's rules", () => {
  it('hold over 120,000 random events', () => {
    const tight = { maxQueuedTasks: 24, maxQueuedBytes: 4000, budgetBytes: 100, agingMs: 50, drainTimeoutMs: 200 };
    const configurations = [
      { keepsState: true, maxBatchSize: 4, maxBatchCost: 8, maxSliceCost: 4, maxWaitMs: 300 },
      { keepsState: false, maxBatchSize: 1, agingMs: Infinity, taskTimeoutMs: 70 },
      { keepsState: true, count: 3, concurrency: 2, maxBatchSize: 3, maxBatchCost: 10, taskTimeoutMs: 200 },
      { keepsState: false, count: 2, concurrency: 3, maxBatchSize: 8, batchDelayMs: 10 },
    ];
    const firstSeed = Number(process.env.SEPAL_SEED ?? 1);
    const seen = new Set();
    for (let seed = firstSeed; seed < firstSeed + 12; seed++) {
      const simulation = new Simulation(seed, { ...tight, ...configurations[seed % configurations.length] });
      try {
        for (let event = 0; event < 10_000; event++) simulation.step();
        simulation.windDown();
      } catch (cause) {
        throw new Error(`SEPAL_SEED=${seed}: ${cause.message}`, { cause });
      }
      for (const what of Object.keys(simulation.seen)) seen.add(what);
    }
    const codes = 'OVERLOADED QUEUE_FULL TASK_EXISTS TASK_CANCELLED TASK_TIMEOUT TASK_FAILED PROCESSOR_DIED STATE_LOST';
    const wanted = [
      ...codes.split(' '),
      ...['BUDGET_FULL', 'BUDGET_EXCEEDED', 'reserved', 'started', 'completed', 'raised', 'taken back'],
      ...['cancel: not-found', 'cancel: cancelled', 'cancel: failed'],
      ...['rode with a slice', 'result crossed an early end'],
    ];
    assert.deepEqual(seen, new Set(wanted));
  });

  it('run a higher priority first, then suspended work, then the oldest', () => {
    const world = rules({ maxBatchSize: 1 });
    world.submit('1');
    world.finish(1, () => 1);
    world.submit('2', { priority: 3 });
    world.finish(1, () => 1);
    world.submit('3', { priority: 3 });
    world.submit('4');
    assert.deepEqual([world.finish(), world.finish(), world.finish(), world.finish()], ['2', '3', '1', '4']);
  });

  for (const [agingMs, expected] of [
    [100, 30],
    [Infinity, -1],
  ]) {
    it(`${expected < 0 ? 'never run' : 'run'} a low priority amid high ones, with agingMs ${agingMs}`, () => {
      const world = rules({ maxBatchSize: 1, agingMs });
      world.submit('low');
      const order = Array.from({ length: 100 }, (_, i) => {
        world.submit(`high ${i}`, { priority: 3 });
        return world.finish(10);
      });
      assert.equal(order.indexOf('low'), expected);
    });
  }

  it('give new work a turn beside a task that never stops asking for more', () => {
    const world = rules({ maxBatchSize: 1, agingMs: 100 });
    world.submit('endless');
    world.submit('new');
    const order = Array.from({ length: 20 }, () => world.finish(10, ({ id }) => (id === 'endless' ? 1 : undefined)));
    assert.equal(order.indexOf('new'), 10);
  });

  it('leave room for short tasks however many long ones wait', () => {
    const world = rules({ maxBatchCost: 10, maxSliceCost: 8 });
    for (const id of ['A', 'B', 'C']) world.submit(id, { cost: 100 });
    for (let i = 0; i < 5; i++) {
      world.submit(`x${i}`);
      world.submit(`y${i}`);
      const batch = world.finish(1, ({ cost, sliceCost }) => cost - sliceCost || undefined);
      assert.equal(batch, `A x${i} y${i}`);
    }
  });

  it('run a task above maxBatchCost alone until it shows that it slices', () => {
    const world = rules({ maxBatchCost: 10 });
    world.submit('long', { cost: 100 });
    world.submit('short');
    assert.deepEqual([world.finish(1, () => 90), world.finish()], ['long', 'long short']);
  });

  it('count batchDelayMs from the first task, and do not delay a full batch', () => {
    const world = rules({ batchDelayMs: 50, maxBatchSize: 3 });
    world.submit('a');
    world.nowMs = 30;
    world.submit('b');
    assert.equal(world.next(), 50);
    assert.equal(world.calls.length, 0);
    world.nowMs = 50;
    assert.equal(world.finish(), 'a b');
    for (const id of ['c', 'd', 'e']) world.submit(id);
    assert.equal(world.finish(), 'c d e');
  });

  it('share waiting tasks among free processors', () => {
    const world = rules({ count: 2 });
    for (const id of ['a', 'b', 'c', 'd']) world.submit(id);
    assert.deepEqual([world.finish(), world.finish()], ['a b', 'c d']);
  });

  it('refuse by the estimated wait, but not while idle or while the throughput is unknown', () => {
    const world = rules({ maxBatchSize: 1 });
    world.submit('first', { cost: 10 });
    world.submit('unknown', { cost: 1e6 });
    world.finish(1000);
    world.finish(1e8);
    world.submit('idle', { cost: 400 });
    assert.equal(world.ledger.stats().estimatedWaitMs, 40_000);
    world.submit('late');
    const { code, retryAfterMs } = world.outcomes.late;
    assert.deepEqual({ code, retryAfterMs }, { code: 'OVERLOADED', retryAfterMs: 10_000 });
    const { admitted, rejected, started } = world.ledger.stats().counts;
    assert.deepEqual({ admitted, rejected, started }, { admitted: 3, rejected: 1, started: 2 });
  });

  it('measure the throughput of calls that overlap, and follow a change of speed', () => {
    const world = rules({ maxBatchSize: 1, concurrency: 4 });
    const round = (ms) => {
      for (let i = 0; i < 4; i++) world.submit(`task ${i}`);
      for (let i = 0; i < 4; i++) world.finish(i === 0 ? ms : 0);
    };
    round(100);
    assert.equal(world.ledger.stats().throughput, 40);
    world.nowMs += 60_000;
    for (let i = 0; i < 100; i++) round(400);
    assert.equal(Math.round(world.ledger.stats().throughput), 10);
  });

  it('end a task whose slices add up to its time limit, and keep its processor', () => {
    const world = rules({ taskTimeoutMs: 100 });
    world.submit('long');
    for (let i = 0; i < 3; i++) world.finish(40, () => 1);
    assert.equal(world.outcomes.long.code, 'TASK_TIMEOUT');
    assert.deepEqual(world.replaced, []);
  });

  it("stop a call's clock while its stream waits for the reader", () => {
    const world = rules({ taskTimeoutMs: 100 });
    world.submit('stream');
    assert.equal(world.next(), 100);
    const [task] = world.calls[0].tasks;
    world.ledger.stall(task, true, 60);
    world.nowMs = 5000;
    assert.equal(world.next(), Infinity);
    world.ledger.stall(task, false, 5000);
    assert.equal(world.next(), 5040);
    world.nowMs = 5040;
    world.next();
    assert.equal(world.outcomes.stream.code, 'TASK_TIMEOUT');
    assert.equal(world.replaced.length, 1);
  });

  it('report percentiles of the latest completed tasks', () => {
    const world = rules({});
    for (let ms = 1; ms <= 2024; ms++) {
      world.submit('task');
      world.finish(ms);
    }
    assert.deepEqual(world.ledger.stats().latencyMs.total, { p50: 1512, p90: 1922, p99: 2014, max: 2024 });
  });
});
