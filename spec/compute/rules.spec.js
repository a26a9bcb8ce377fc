import assert from 'node:assert/strict';
import { Slots } from '#lib/compute/handler/slots.js';
import { createMeasures, latencyOf, recordLatency, recordWork, throughputOf } from '#lib/compute/memory/measures.js';
import { findNamed, hashId } from '#lib/compute/memory/names.js';
import { cancelSlot, createTable, Phase, serialOf, setPhase, Total } from '#lib/compute/memory/table.js';
import { processorLimits } from '#lib/compute/options.js';
import { Admission, leastLoaded } from '#lib/compute/rules/admission.js';
import { Budget, createBudgetCells, reservedOn } from '#lib/compute/rules/budget.js';
import { firstDeadline } from '#lib/compute/rules/deadlines.js';
import { TaskQueue } from '#lib/compute/rules/queue.js';

const limitsOf = (options) => processorLimits({ module: 'unused', ...options });
const FIRST_SEED = Number(process.env.SEPAL_SPEC_SEED ?? 1);

function picker(seed) {
  let state = seed;
  return (list) => list[Math.floor(((state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32) * list.length)];
}

/** A processor's queue with a clock that the spec moves. Each task has a session of its own, unless it is given one. */
function queueOf(options, keepsState = false) {
  const queue = new TaskQueue(limitsOf(options), keepsState);
  let number = 0;
  const world = {
    queue,
    nowMs: 0,
    session: () => ({ number: number++, waitingTasks: 0, runningTasks: 0 }),
    next: () => queue.next(world.nowMs),
    submit(id, settings) {
      const task = { id, number: number++, session: world.session(), submittedAtMs: world.nowMs, wasSuspended: false };
      Object.assign(task, { priority: 0, cost: 1, turnaroundMs: Infinity }, settings);
      queue.add(task, world.nowMs);
      return task;
    },
    /** Runs a batch for `ms`, and returns its tasks' ids. `remaining` suspends those that it gives a cost. */
    finish(ms = 0, remaining = () => undefined) {
      const tasks = world.next();
      world.nowMs += ms;
      for (const task of tasks) {
        const cost = remaining(task);
        if (cost !== undefined) queue.add(Object.assign(task, { cost, wasSuspended: true }), world.nowMs);
      }
      queue.awaitSessions(tasks, ms, world.nowMs);
      return tasks.map((task) => task.id).join(' ');
    },
  };
  return world;
}

describe("a processor's queue", () => {
  it('gives the batch that a plain sort would, over 80,000 random events', () => {
    const configurations = [
      [{ maxBatchSize: 4, maxBatchCost: 8, maxSliceCost: 4, agingMs: 50 }, true],
      [{ maxBatchSize: 1, agingMs: Infinity }, false],
      [{ maxBatchSize: 3, maxBatchCost: 10, agingMs: 50 }, true],
      [{ maxBatchSize: 8, agingMs: 50 }, false],
    ];
    for (let seed = FIRST_SEED; seed < FIRST_SEED + 8; seed++) {
      const [options, keepsState] = configurations[seed % configurations.length];
      const { maxBatchSize, maxBatchCost, maxSliceCost, agingMs } = limitsOf(options);
      const [world, pick] = [queueOf(options, keepsState), picker(seed)];
      const sessions = Array.from({ length: 8 }, world.session);
      /** With the time at which each began to wait. */
      const waiting = new Map();
      const running = [];
      const key = (task) => [
        -task.priority - Math.floor((world.nowMs - waiting.get(task)) / agingMs),
        Number(!task.wasSuspended),
        task.number,
      ];
      const weigh = ({ cost, wasSuspended }) =>
        Math.min(cost, maxSliceCost < Infinity || !wasSuspended ? maxSliceCost : Math.ceil(maxBatchCost / 2));
      const isLong = (task) => weigh(task) < task.cost;

      function expected() {
        const keyed = [...waiting.keys()].map((task) => [key(task), task]);
        const batch = [];
        let cost = 0;
        for (const [, task] of keyed.sort(([a], [b]) => a[0] - b[0] || a[1] - b[1] || a[2] - b[2])) {
          const isBusy = keepsState && [...batch, ...running].some(({ session }) => session === task.session);
          const fits = batch.length < maxBatchSize && cost < maxBatchCost && cost + weigh(task) <= maxBatchCost;
          if (task.isStalled || isBusy || (batch.length > 0 && !fits) || (isLong(task) && batch.some(isLong))) continue;
          batch.push(task);
          cost += weigh(task);
        }
        return batch;
      }

      const events = {
        submit() {
          const settings = { session: pick(sessions), priority: pick([0, 0, 1, 3, 0.5]), cost: pick([0, 1, 1, 5, 40]) };
          if (waiting.size < 24) waiting.set(world.submit('', settings), world.nowMs);
        },
        cancel(task = pick([...waiting.keys()])) {
          if (waiting.delete(task)) world.queue.remove(task);
        },
        stall: (task = pick([...waiting.keys()]) ?? {}) => (task.isStalled = !task.isStalled),
        wait: () => (world.nowMs += pick([1, 5, 60])),
        run() {
          const [wanted, batch] = [expected(), world.next()];
          assert.deepEqual(batch, wanted.length > 0 ? wanted : Infinity, `SEPAL_SPEC_SEED=${seed}`);
          for (const task of wanted) {
            waiting.delete(task);
            task.session.runningTasks++;
            running.push(task);
          }
        },
        answer() {
          for (const task of running.splice(0, pick([1, 8]))) {
            task.session.runningTasks--;
            if (task.cost < 5) continue;
            world.queue.add(Object.assign(task, { cost: task.cost - 4, wasSuspended: true }), world.nowMs);
            waiting.set(task, world.nowMs);
          }
        },
      };
      const names = ['submit', 'submit', 'submit', 'answer', ...Object.keys(events)];
      for (let i = 0; i < 10_000; i++) events[pick(names)]();
      assert.equal(world.queue.size, waiting.size);
    }
  });

  it('does not move the whole queue for each task that leaves its front', () => {
    const world = queueOf({ maxBatchSize: 1 });
    const tasks = Array.from({ length: 2000 }, () => world.submit(''));
    const { splice } = Array.prototype;
    let moved = 0;
    const countMoves = function (...args) {
      moved += this.length - args[0] - args[1];
      return splice.apply(this, args);
    };
    Reflect.set(Array.prototype, 'splice', countMoves);
    try {
      for (const task of tasks.slice(0, 1000)) world.queue.remove(task);
      for (const task of tasks.slice(1000)) assert.equal(world.queue.next(0)[0], task);
    } finally {
      Reflect.set(Array.prototype, 'splice', splice);
    }
    assert.ok(moved <= tasks.length, `${moved} moves`);
  });

  it('runs a higher priority first, then suspended work, then the oldest', () => {
    const world = queueOf({ maxBatchSize: 1 });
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
    it(`${expected < 0 ? 'never runs' : 'runs'} a low priority amid high ones, with agingMs ${agingMs}`, () => {
      const world = queueOf({ maxBatchSize: 1, agingMs });
      world.submit('low');
      const order = Array.from({ length: 100 }, (_, i) => {
        world.submit(`high ${i}`, { priority: 3 });
        return world.finish(10);
      });
      assert.equal(order.indexOf('low'), expected);
    });
  }

  it('gives new work a turn beside a task that never stops asking for more', () => {
    const world = queueOf({ maxBatchSize: 1, agingMs: 100 });
    world.submit('endless');
    world.submit('new');
    const order = Array.from({ length: 20 }, () => world.finish(10, ({ id }) => (id === 'endless' ? 1 : undefined)));
    assert.equal(order.indexOf('new'), 10);
  });

  it('leaves room for short tasks however many long ones wait', () => {
    const world = queueOf({ maxBatchCost: 10, maxSliceCost: 8 });
    for (const id of ['A', 'B', 'C']) world.submit(id, { cost: 100 });
    for (let i = 0; i < 5; i++) {
      world.submit(`x${i}`);
      world.submit(`y${i}`);
      const batch = world.finish(1, ({ cost, sliceCost }) => cost - sliceCost || undefined);
      assert.equal(batch, `A x${i} y${i}`);
    }
  });

  it('runs a task above maxBatchCost alone until it shows that it slices', () => {
    const world = queueOf({ maxBatchCost: 10 });
    world.submit('long', { cost: 100 });
    world.submit('short');
    assert.deepEqual([world.finish(1, () => 90), world.finish()], ['long', 'long short']);
  });

  it('counts batchDelayMs from the first task, and does not delay a full batch', () => {
    const world = queueOf({ batchDelayMs: 50, maxBatchSize: 3 });
    world.submit('a');
    world.nowMs = 30;
    world.submit('b');
    assert.equal(world.next(), 50);
    world.nowMs = 50;
    assert.equal(world.finish(), 'a b');
    for (const id of ['c', 'd', 'e']) world.submit(id);
    assert.equal(world.finish(), 'c d e');
  });

  it("waits a share of a call's time for its sessions, but only for those that came back quickly before", () => {
    const world = queueOf({ regroupPercent: 10 });
    const quick = world.submit('quick', { turnaroundMs: 5 });
    world.submit('slow', { turnaroundMs: 50 });
    world.finish(100);
    world.submit('other');
    assert.equal(world.next(), 110);
    world.submit('quick', { session: quick.session });
    assert.equal(world.finish(), 'other quick');
  });
});

/** Two handlers' tables, and a way to put a task in either. */
function tablesOf(processors = 1, size = 64) {
  const tables = [createTable(size, processors), createTable(size, processors)];
  const slots = tables.map((table) => new Slots(table));
  function add(handler, { phase = Phase.QUEUED, ...settings } = {}) {
    const table = tables[handler];
    const slot = slots[handler].take({ bytes: 8, cost: 1, priority: 0, limitMs: Infinity, ...settings }, 0);
    setPhase(table, slot, serialOf(table.state[slot]), phase);
    if (phase === Phase.RUNNING) [table.life[slot], table.sinceMs[slot]] = [1, 0];
    return { table, slot };
  }
  return { tables, slots, add };
}

describe('admission', () => {
  it("counts every handler's waiting tasks, and none that runs or was cancelled", () => {
    const { tables, add } = tablesOf();
    const limits = limitsOf({ maxQueuedTasks: 3, maxQueuedBytes: 100 });
    const refusal = (bytes) => new Admission(tables, createMeasures(1), limits).refusal(bytes, 0)?.message;
    add(0, { phase: Phase.RUNNING, bytes: 1000 });
    add(0, { phase: Phase.SUSPENDED, bytes: 1000 });
    assert.equal(refusal(1000), undefined);
    const queued = add(1, { bytes: 60 });
    assert.match(refusal(41), /maxQueuedBytes/);
    assert.equal(refusal(40), undefined);
    add(0);
    assert.match(refusal(0), /maxQueuedTasks/);
    cancelSlot(queued.table, queued.slot);
    assert.equal(refusal(92), undefined);
  });

  it('counts a long queue once for a burst of tasks, and again when one leaves or time has passed', () => {
    const { tables, slots, add } = tablesOf(1, 9000);
    const admission = new Admission(tables, createMeasures(1), limitsOf({ maxQueuedTasks: 8192 }));
    const queued = Array.from({ length: 8189 }, () => add(0));
    for (let i = 0; i < 10; i++) add(1, { phase: Phase.RUNNING });
    let reads = 0; // Each count reads the cost of those ten.
    const { cost } = tables[1];
    Object.defineProperty(tables[1], 'cost', { get: () => (reads++, cost) });
    const admitted = (nowMs) => Array.from({ length: 50 }).filter(() => !admission.refusal(8, nowMs) && add(0)).length;
    assert.deepEqual([admitted(0), reads], [3, 10]);

    const { table, slot } = queued.pop();
    setPhase(table, slot, serialOf(table.state[slot]), Phase.RUNNING);
    assert.equal(admitted(2), 1);
    for (const each of queued.splice(0, 5)) {
      cancelSlot(each.table, each.slot);
      slots[0].discount(each.slot, { bytes: 8, cost: 1 });
    }
    assert.deepEqual([admitted(2), reads], [5, 30]);
  });

  it('finds each of thousands of ids in a few reads, while others come and go', () => {
    const { tables, slots, add } = tablesOf(1, 4096);
    const [pick, named] = [picker(FIRST_SEED), Array.from({ length: 4096 }, () => ({ ...add(0), id: undefined }))];
    const slotsOf = (id) => findNamed(tables, hashId(id)).map(({ slot }) => slot);
    for (let i = 0; i < 20_000; i++) {
      const task = pick(named);
      if (task.id) {
        slots[0].discount(task.slot, { bytes: 0, cost: 0 });
        assert.deepEqual(slotsOf(task.id), []);
      }
      assert.ok(slots[0].name(task.slot, hashId((task.id = `task ${i}`)), tables));
    }
    for (const { id, slot } of named) if (id) assert.deepEqual(slotsOf(id), [slot]);
    assert.ok(tables[0].totals[Total.LONGEST_PROBE] < 200);
  });

  it('refuses by the estimated wait, but not while idle or while the throughput is unknown', () => {
    const [{ tables, add }, measures] = [tablesOf(), createMeasures(1)];
    const refusal = () => new Admission(tables, measures, limitsOf({})).refusal(8, 0);
    const { table, slot } = add(0, { cost: 400 });
    assert.equal(refusal(), undefined);
    recordWork(measures, 0, 10, 1000);
    assert.deepEqual([refusal().code, refusal().retryAfterMs], ['OVERLOADED', 10_000]);
    cancelSlot(table, slot);
    assert.equal(refusal(), undefined);
  });

  it('follows a change of speed, and counts every processor', () => {
    const measures = createMeasures(2);
    recordWork(measures, 0, 4, 100);
    assert.equal(throughputOf(measures), 80);
    for (let i = 0; i < 100; i++) recordWork(measures, 0, 4, 400);
    assert.equal(Math.round(throughputOf(measures)), 20);
  });

  it('chooses a processor by cost, then by tasks, then by sessions', () => {
    const { tables } = tablesOf(3);
    const chosen = [];
    for (const [column, processor] of [
      ['loadSessions', 0],
      ['loadTasks', 1],
      ['loadCost', 2],
    ]) {
      tables[processor % 2][column][processor] = 1;
      chosen.push(leastLoaded(tables, [0, 1, 2]));
    }
    assert.deepEqual(chosen, [1, 2, 0]);
  });

  it("gives an id to one of the handlers' wanted tasks at a time", () => {
    const { tables, slots, add } = tablesOf();
    const [first, second] = [add(0), add(1)];
    assert.deepEqual([slots[0].name(first.slot, 7, tables), slots[1].name(second.slot, 7, tables)], [true, false]);
    cancelSlot(first.table, first.slot);
    assert.ok(slots[1].name(second.slot, 7, tables));
  });

  it('reports percentiles of the latest completed tasks', () => {
    const measures = createMeasures(1);
    for (let ms = 1; ms <= 2024; ms++) recordLatency(measures, 0, ms);
    assert.deepEqual(latencyOf(measures).total, { p50: 1512, p90: 1922, p99: 2014, max: 2024 });
  });
});

describe("a call's deadline", () => {
  const window = { entries: 2, bytes: 1000 };

  it('is the shortest limit that is still wanted, or else the longest', () => {
    const { tables, add } = tablesOf();
    const tasks = [100, 300, 200].map((limitMs, i) => add(i % 2, { phase: Phase.RUNNING, limitMs }));
    const deadlines = [tasks[0], tasks[1], tasks[2]].map(({ table, slot }) => {
      const { atMs } = firstDeadline(tables, 1, window, 0);
      cancelSlot(table, slot);
      return atMs;
    });
    assert.deepEqual([...deadlines, firstDeadline(tables, 1, window, 0).atMs], [100, 200, 200, 300]);
    assert.equal(firstDeadline(tables, 2, window, 0), undefined);
  });

  it('moves while a stream waits for its reader, and no longer once it has room, even if its processor hangs', () => {
    const { tables, add } = tablesOf();
    const { table, slot } = add(0, { phase: Phase.RUNNING, limitMs: 100 });
    [table.unreadParts[slot], table.pausedAtMs[slot]] = [2, 60];
    assert.ok(firstDeadline(tables, 1, window, 5000).atMs > 5000);
    [table.unreadParts[slot], table.roomAtMs[slot]] = [1, 5000];
    assert.equal(firstDeadline(tables, 1, window, 9000).atMs, 5040);
  });
});

describe('the budget', () => {
  it('is never overcommitted, and serves the reservations of two handlers in order, over 40,000 random events', () => {
    const seen = new Set();
    for (let seed = FIRST_SEED; seed < FIRST_SEED + 4; seed++) {
      const count = 1 + (seed % 2);
      const [{ tables }, pick, cells] = [tablesOf(count), picker(seed), createBudgetCells()];
      const limits = limitsOf({ count, budgetBytes: 100, maxQueuedTasks: 6 });
      const budgets = tables.map((table) => new Budget({ limits, budget: cells, table, tables }, () => true));
      const sessions = Array.from({ length: 12 }, (_, i) => ({ budget: budgets[i % 2], reservedBytes: 0 }));
      const waiting = new Set();
      let nowMs = 0;

      const events = {
        reserve(session = pick(sessions)) {
          const reservation = {
            session,
            bytes: pick([1, 10, 30, 200]),
            untilMs: nowMs + pick([0, 30, 300]),
            grant(processor) {
              for (const older of waiting) {
                if (older === reservation) break;
                assert.notEqual(
                  older.session.processor ?? processor,
                  processor,
                  `SEPAL_SPEC_SEED=${seed}: out of turn`,
                );
              }
              assert.ok(waiting.delete(reservation));
              assert.equal((session.processor ??= processor), processor);
              session.reservedBytes += reservation.bytes;
              seen.add('granted');
            },
            refuse: ({ code }) => (assert.ok(waiting.delete(reservation)), seen.add(code)),
          };
          waiting.add(reservation);
          session.budget.request(reservation, nowMs);
        },
        end(session = pick(sessions)) {
          for (const each of waiting) if (each.session === session) session.budget.refuse(each, { code: 'ended' });
          if (session.reservedBytes > 0) session.budget.giveBack(session.processor, session.reservedBytes);
          Object.assign(session, { processor: undefined, reservedBytes: 0 });
        },
        wait: () => (nowMs += pick([1, 20])),
      };
      for (let i = 0; i < 10_000; i++) {
        events[pick(['reserve', ...Object.keys(events)])]();
        let wakeMs;
        // Each handler looks again for as long as one of them wakes the others.
        for (let version; version !== cells.version[0];) {
          version = cells.version[0];
          wakeMs = Math.min(...budgets.map((budget) => budget.next(nowMs)));
        }
        for (const { untilMs } of waiting) assert.ok(nowMs < wakeMs && wakeMs <= untilMs, 'every wait has an end');
        const held = (processor) =>
          sessions.reduce((sum, each) => sum + (each.processor === processor) * each.reservedBytes, 0);
        for (let p = 0; p < count; p++) assert.ok(reservedOn(tables, p) === held(p) && held(p) <= 100);
        const [first] = waiting;
        if (first) assert.ok(held(first.session.processor ?? 0) + first.bytes > 100, 'the first in line does not fit');
      }
    }
    assert.deepEqual(seen, new Set(['granted', 'ended', 'BUDGET_FULL', 'BUDGET_EXCEEDED']));
  });
});
