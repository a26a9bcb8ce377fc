// Drives the scheduler's rules with random events, and checks each decision against books of its own.
import assert from 'node:assert/strict';
import { processorLimits } from '#lib/compute/options.js';
import { Answer } from '#lib/compute/protocol.js';
import { Scheduler } from '#lib/compute/scheduler.js';

const DIED = { code: 'PROCESSOR_DIED', message: 'It died' };

export class Simulation {
  /** How often each kind of thing happened, so that a spec can tell that it was tried. */
  seen = {};
  #state;
  #limits;
  #keepsState;
  #scheduler;
  #nowMs = 0;
  #wakeMs = Infinity;
  #tickets = 0;
  #numbers = 0;
  #open = [];
  /** By ticket, from its submission until it has an outcome and is in no call. */
  #tasks = new Map();
  #reservations = new Map();
  /** Sessions that may hold bytes or state. */
  #holders = new Set();
  #processors;
  #outcomes = { completed: 0, failed: 0, cancelled: 0, timedOut: 0, rejected: 0 };
  #submitted = 0;

  constructor(seed, { keepsState, ...options }) {
    this.#state = seed;
    this.#keepsState = keepsState;
    this.#limits = processorLimits({ module: 'unused', ...options });
    this.#scheduler = new Scheduler(this.#limits, {
      settle: (task, value) => this.#settled(task, value),
      answer: (reservation, failure) => this.#answered(reservation, failure),
      run: (call) => this.#ran(call),
      interrupt: (task) => assert.ok(this.#tasks.get(task.ticket).on, 'only a running task is interrupted'),
      discard: (task, { index }) => assert.ok(this.#processors[index].kept.delete(task.ticket), 'discards a kept task'),
      release: (session, { index }) => this.#processors[index].releases.push(session.owner),
      lose: (session) => assert.equal(session.owner.told++, 0),
      replace: ({ index }) => void (this.#processors[index].state = 'stopping'),
    });
    this.#processors = this.#scheduler.ledger.processors.map((record) => {
      return { record, state: 'exited', calls: new Set(), kept: new Set(), releases: [], orphanedBytes: 0 };
    });
  }

  step() {
    const events = [
      [30, () => this.#submit()],
      [18, () => this.#finish(this.#pick(this.#processors))],
      [8, () => this.#passTime()],
      [4, () => this.#withdraw()],
      [4, () => this.#cancel()],
      [5, () => this.#reserve()],
      [4, () => this.#end(this.#pick(this.#open))],
      [6, () => this.#release(this.#pick(this.#processors))],
      [6, () => this.#revive(this.#pick(this.#processors))],
      [0.5, () => this.#kill(this.#pick(this.#processors))],
      [0.2, () => this.#recycle(this.#pick(this.#processors))],
    ];
    let roll = this.#random() * events.reduce((sum, [weight]) => sum + weight, 0);
    events.find(([weight]) => (roll -= weight) < 0)[1]();
    // Events that arrive together get one decision.
    if (this.#random() < 0.8) this.#decide();
  }

  /** Ends every session, lets every call return, and checks that nothing is left. */
  windDown() {
    while (this.#open.length > 0) this.#end(this.#open[0]);
    for (const processor of this.#processors) {
      while (processor.calls.size > 0) this.#finish(processor);
      while (processor.releases.length > 0) this.#release(processor);
      if (processor.state === 'down') this.#revive(processor);
      assert.equal(processor.kept.size, 0, 'every suspended task was discarded');
    }
    this.#decide();
    const { gauges, counts } = this.#scheduler.ledger.stats();
    for (const [name, value] of Object.entries(gauges)) assert.equal(value, 0, name);
    assert.equal(this.#tasks.size + this.#reservations.size + this.#holders.size, 0, 'everything was answered');
    for (const [outcome, count] of Object.entries(this.#outcomes)) assert.equal(counts[outcome], count, outcome);
    assert.equal(counts.admitted + counts.rejected, this.#submitted);
    assert.equal(counts.started, this.seen.started);
  }

  #random() {
    this.#state = (Math.imul(this.#state, 1664525) + 1013904223) >>> 0;
    return this.#state / 2 ** 32;
  }

  #pick = (list) => list[Math.floor(this.#random() * list.length)];
  #saw = (what) => void (this.seen[what] = (this.seen[what] ?? 0) + 1);
  #waiting = () => [...this.#tasks.values()].filter((task) => !task.on && !task.outcome);

  #session() {
    if (this.#open.length < 12) {
      const session = { bytes: 0, running: 0, told: 0 };
      session.record = this.#scheduler.session(session, this.#numbers++, 'id');
      this.#open.push(session);
      this.#holders.add(session);
    }
    return this.#pick(this.#open);
  }

  #submit() {
    const session = this.#session();
    const ticket = this.#tickets++;
    const [priority, cost] = [this.#pick([0, 0, 0, 1, 3, 0.5]), this.#pick([0, 1, 1, 1, 2, 5, 9, 40])];
    const [id, bytes] = [this.#pick([undefined, `task ${ticket % 40}`]), this.#pick([1, 10, 100, 2000])];
    const idle = this.#tasks.size === 0;
    const before = this.#waiting();
    const { estimatedWaitMs } = this.#scheduler.ledger.admission;
    const task = { ticket, session, priority, cost, id, bytes, sinceMs: this.#nowMs, admittedAtMs: this.#nowMs };
    this.#tasks.set(ticket, task);
    this.#submitted++;
    const request = ['id', ticket, bytes, priority, cost, id, undefined, false, false];
    this.#scheduler.submit(session.record, ticket, request, this.#nowMs);
    if (task.outcome) return assert.ok(!idle || session.lost, 'an idle scheduler admits anything');
    const { maxQueuedTasks, maxQueuedBytes, maxWaitMs } = this.#limits;
    const queuedBytes = before.reduce((sum, other) => sum + (other.home ? 0 : other.bytes), 0);
    assert.ok(before.length < maxQueuedTasks, 'maxQueuedTasks');
    assert.ok(queuedBytes === 0 || queuedBytes + bytes <= maxQueuedBytes, 'maxQueuedBytes');
    assert.ok(estimatedWaitMs <= maxWaitMs, 'maxWaitMs');
  }

  #settled({ ticket, outcome }, value) {
    const task = this.#tasks.get(ticket);
    assert.ok(task && !task.outcome, 'a task has one outcome');
    task.outcome = outcome;
    this.#outcomes[outcome]++;
    this.#saw(outcome === 'completed' ? outcome : value.code);
    if (outcome === 'completed') assert.equal(value, `output ${ticket}`);
    assert.equal(outcome === 'cancelled', task.mustCancel ?? false, 'cancelled if, and only if, it was asked for');
    if (!task.on) this.#tasks.delete(ticket);
  }

  #sortKey({ priority, sinceMs, home, ticket }) {
    return [-(priority + Math.floor((this.#nowMs - sinceMs) / this.#limits.agingMs)), home ? 0 : 1, ticket];
  }

  #runnable(processor) {
    const mayRun = ({ session, home }) => {
      if (session.hasState && session.running > 0) return false;
      if (home) return home === processor;
      return (session.at ?? processor) === processor && (processor.state === 'ready' || session.hasState);
    };
    const keyed = this.#waiting().map((task) => [this.#sortKey(task), task]);
    keyed.sort(([a], [b]) => a[0] - b[0] || a[1] - b[1] || a[2] - b[2]);
    return keyed.map(([, task]) => task).filter(mayRun);
  }

  #ran(call) {
    const { concurrency, maxBatchSize, maxBatchCost, maxSliceCost, count } = this.#limits;
    const processor = this.#processors[call.processor.index];
    assert.ok(['ready', 'draining'].includes(processor.state), 'a call goes to a live processor');
    assert.ok(processor.calls.size < concurrency, 'no overlap past concurrency');

    const batch = call.tasks.map((task) => this.#tasks.get(task.ticket));
    const taken = [];
    let cost = 0;
    const weigh = (task) =>
      Math.min(task.cost, maxSliceCost < Infinity || !task.home ? maxSliceCost : Math.ceil(maxBatchCost / 2));
    const isLong = (task) => weigh(task) < task.cost;
    for (const task of this.#runnable(processor)) {
      const fits =
        taken.length === 0 ||
        (taken.length < maxBatchSize &&
          cost < maxBatchCost &&
          cost + weigh(task) <= maxBatchCost &&
          !taken.some((other) => other.session === task.session || (isLong(other) && isLong(task))));
      const leftForAnother = count > 1 && taken.length > 0 && !task.home && !task.session.at && !batch.includes(task);
      if (!fits || leftForAnother) continue;
      taken.push(task);
      cost += weigh(task);
    }
    const tickets = (tasks) => tasks.map((task) => task.ticket);
    assert.deepEqual(tickets(call.tasks), tickets(taken), 'the batch is what waits, in order, within its limits');
    if (batch.length > 1 && batch.some(isLong)) this.#saw('rode with a slice');

    processor.calls.add(call);
    for (const task of batch) {
      if (this.#nowMs - task.sinceMs >= this.#limits.agingMs) this.#saw('raised');
      if (!task.started) this.#saw('started');
      task.started = true;
      task.on = processor;
      task.session.running++;
      task.founding = this.#keepsState && !task.session.hasState;
      if (task.founding) Object.assign(task.session, { hasState: true, at: processor });
    }
  }

  #leave(task) {
    task.on = undefined;
    task.session.running--;
    task.sinceMs = this.#nowMs;
    if (task.outcome) this.#tasks.delete(task.ticket);
  }

  #finish(processor) {
    const call = this.#pick([...processor.calls]);
    if (!call) return;
    processor.calls.delete(call);
    const results = call.tasks.map(({ ticket }) => {
      const task = this.#tasks.get(ticket);
      if (task.outcome) this.#saw('result crossed an early end');
      this.#leave(task);
      processor.kept.delete(ticket);
      if (this.#random() < 0.05) return [Answer.ERROR, { code: 'TASK_FAILED' }];
      if (task.cost < 5 || this.#random() < 0.2) return [Answer.OUTPUT, `output ${ticket}`];
      processor.kept.add(ticket);
      task.home = processor;
      return [Answer.MORE, (task.cost -= 4)];
    });
    const result = [results.map(([answer]) => answer), results.map(([, value]) => value), undefined];
    this.#scheduler.dispatcher.returned(call, result, this.#nowMs);
  }

  #withdraw() {
    const pending = this.#pick([...this.#tasks.values(), ...this.#reservations.values()]);
    if (!pending) return;
    pending.mustCancel = true;
    this.#scheduler.withdraw(pending.session.record.number, pending.ticket, this.#nowMs);
    assert.ok(pending.outcome);
  }

  #cancel() {
    const id = `task ${Math.floor(this.#random() * 40)}`;
    const task = [...this.#tasks.values()].find((each) => each.id === id && !each.outcome);
    const force = this.#random() < 0.3;
    const expected = task?.on && !force ? 'failed' : 'cancelled';
    if (task) task.mustCancel = expected === 'cancelled';
    const answer = this.#scheduler.cancel(id, force, this.#nowMs);
    this.#saw(`cancel: ${answer}`);
    if (!task) return assert.notEqual(answer, 'failed');
    assert.equal(answer, expected);
    if (task.on && force) assert.equal(task.on.state, 'stopping');
  }

  #reserve() {
    const reservation = { session: this.#session(), ticket: this.#tickets++, bytes: this.#pick([1, 10, 30, 200]) };
    const timeoutMs = this.#pick([0, 30, 300]);
    reservation.untilMs = this.#nowMs + timeoutMs;
    this.#reservations.set(reservation.ticket, reservation);
    this.#scheduler.reserve(reservation.session.record, reservation.ticket, reservation.bytes, timeoutMs, this.#nowMs);
  }

  #answered({ ticket, session: record }, failure) {
    const reservation = this.#reservations.get(ticket);
    assert.ok(this.#reservations.delete(ticket), 'a reservation has one answer');
    this.#saw((reservation.outcome = failure?.code ?? 'reserved'));
    if (failure) return;
    const processor = this.#processors[record.processor.index];
    assert.equal((reservation.session.at ??= processor), processor, 'a session stays on its processor');
    reservation.session.bytes += reservation.bytes;
    assert.ok(this.#bytesOn(processor) <= this.#limits.budgetBytes, 'the budget is never overcommitted');
    for (const other of this.#reservations.values()) {
      assert.ok(other.ticket > ticket || (other.session.at ?? processor) !== processor, 'first come, first served');
    }
  }

  #bytesOn(processor) {
    for (const session of this.#holders) {
      if (session.ended && !session.hasState && session.running === 0) this.#holders.delete(session);
    }
    return [...this.#holders].reduce(
      (sum, { at, bytes }) => sum + (at === processor ? bytes : 0),
      processor.orphanedBytes,
    );
  }

  #end(session) {
    if (!session) return;
    this.#open.splice(this.#open.indexOf(session), 1);
    session.ended = true;
    for (const task of this.#tasks.values()) if (task.session === session) task.mustCancel = true;
    this.#scheduler.end(session.record, 'SESSION_CLOSED', this.#nowMs);
  }

  #release(processor) {
    const at = processor.releases.findIndex((session) => session.running === 0);
    if (at < 0) return;
    const [session] = processor.releases.splice(at, 1);
    assert.ok(session.ended && session.hasState && session.at === processor, 'released once, where its state is');
    session.hasState = false;
    this.#scheduler.dispatcher.released(session.record);
  }

  #recycle(processor) {
    if (processor.state === 'ready') processor.state = 'draining';
    this.#scheduler.dispatcher.recycle(processor.record, this.#nowMs);
  }

  #kill(processor) {
    if (processor.state === 'down' || processor.state === 'exited') return;
    const unseen = new Set([...processor.calls].filter(() => this.#random() < 0.3));
    const doomed = this.#waiting().filter((task) => task.home === processor);
    for (const call of processor.calls) {
      for (const task of call.tasks.map(({ ticket }) => this.#tasks.get(ticket))) {
        if (unseen.has(call) && task.founding) {
          Object.assign(task.session, { hasState: false, at: task.session.bytes > 0 ? processor : undefined });
        }
        if (!unseen.has(call) || task.home || task.takenBack) doomed.push(task);
        else this.#saw('taken back');
        task.takenBack = true;
        this.#leave(task);
      }
    }
    const lost = [...this.#holders].filter((session) => session.hasState && session.at === processor);
    for (const session of lost) {
      processor.orphanedBytes += session.bytes;
      Object.assign(session, { bytes: 0, hasState: false, lost: true });
    }
    const spared = this.#waiting().filter((task) => !doomed.includes(task) && !task.session.lost);
    this.#scheduler.dispatcher.down(processor.record, DIED, (call) => unseen.has(call), this.#nowMs);
    Object.assign(processor, { state: 'down', calls: new Set(), kept: new Set(), releases: [] });
    assert.deepEqual(this.#waiting(), spared, 'a death costs the tasks that were on the processor, and no others');
    for (const session of lost) assert.equal(session.told, session.ended ? 0 : 1, 'told that its state died');
  }

  #revive(processor) {
    const { dispatcher } = this.#scheduler;
    if (processor.state === 'stopping') return this.#kill(processor);
    if (processor.state === 'down') {
      Object.assign(processor, { state: 'exited', orphanedBytes: 0 });
      dispatcher.exited(processor.record);
    } else if (processor.state === 'exited') {
      processor.state = 'ready';
      dispatcher.up(processor.record, this.#keepsState);
    }
  }

  #passTime() {
    this.#decide();
    this.#nowMs = Math.min(this.#wakeMs, this.#nowMs + this.#pick([1, 2, 5, 20, 60]));
  }

  #decide() {
    const { concurrency, batchDelayMs } = this.#limits;
    this.#wakeMs = this.#scheduler.dispatcher.next(this.#nowMs);
    assert.ok(this.#wakeMs > this.#nowMs, 'nothing that is due is left undone');
    for (const { untilMs } of this.#reservations.values()) assert.ok(this.#wakeMs <= untilMs, 'every wait has an end');
    for (const processor of this.#processors) {
      assert.equal(processor.record.reservedBytes, this.#bytesOn(processor), 'bytes come back when they are free');
      if (!['ready', 'draining'].includes(processor.state) || processor.calls.size === concurrency) continue;
      const [first] = this.#runnable(processor);
      if (first) assert.ok(this.#wakeMs <= first.admittedAtMs + batchDelayMs, 'a free processor waits only to batch');
    }
    const cost = [...this.#tasks.values()].reduce((sum, task) => sum + task.cost, 0);
    assert.equal(this.#scheduler.ledger.admission.unfinishedCost, cost);
  }
}
