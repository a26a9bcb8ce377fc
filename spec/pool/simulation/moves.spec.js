import assert from 'node:assert/strict';
import fc from 'fast-check';
import { World } from './world.js';

const SIZE = 3;
const IDS = ['a', 'b', 'c', 'd'];
const LIMITS = {
  size: SIZE,
  maxSessions: 8,
  maxQueueEntries: 4,
  maxLinkEntries: 3,
  maxKeptReplies: 3,
  holdPushMs: 400,
};

/** One session as its caller knows it. `from` is who made a step: 'send', 'push', 'frame' or another session's id. */
class Checked {
  /** By `from`: the numbers of the steps that were accepted, and of those whose fate is unknown. */
  accepted = {};
  unsure = {};
  readers = [];
  /** Every step that its handler ran, and how each last call of the handler ended. */
  ran = [];
  ends = [];

  note(list, from, n) {
    (list[from] ??= []).push(n);
  }
}

class Trial {
  checked = Object.fromEntries(IDS.map((id) => [id, new Checked()]));
  seen = new Set();
  failures = [];
  pending = 0;
  #gates = [];
  #number = 0;
  #hasKilled = false;

  constructor() {
    const identify = ({ to }) => ({ sessionId: to });
    this.world = new World({ movable: true, identify, default: (session) => this.#handle(session) }, LIMITS);
  }

  async *#handle(session) {
    const checked = this.checked[session.id];
    const state = (session.state ??= { count: 0 });
    try {
      for await (const { payload } of session) {
        const { from, n, relay, slow, spoil } = payload;
        checked.ran.push({ from, n });
        if (spoil) checked.isSpoilt = state.spoilt = () => {};
        if (relay) this.#offer(relay, session.id, (step) => session.push(relay, step));
        if (slow) await this.#gate();
        yield { from, n, count: ++state.count };
      }
    } finally {
      const { moving } = session;
      if (moving && state.count % 2) await this.#gate();
      if (!moving) checked.ends.push(state.count);
    }
  }

  #gate() {
    return new Promise((resolve) => this.#gates.push(resolve));
  }

  #track(promise) {
    this.pending++;
    promise.catch((error) => this.failures.push(error)).finally(() => this.pending--);
  }

  #offer(id, from, push) {
    const checked = this.checked[id];
    const n = this.#number++;
    checked.note(checked.unsure, from, n); // Its sender may die before it hears.
    const outcome = push({ from, n, to: id }).then((outcome) => {
      this.seen.add(outcome);
      if (outcome === 'lost' || outcome === 'unknown-session') {
        const { hasEnded, isClosing } = checked.session;
        assert.ok(hasEnded || isClosing || this.#hasKilled, `a push to an open session was ${outcome}`);
      }
      if (outcome !== 'lost') checked.unsure[from] = checked.unsure[from].filter((each) => each !== n);
      if (outcome === 'delivered') checked.note(checked.accepted, from, n);
    });
    if (IDS.includes(from)) outcome.catch((error) => this.failures.push(error));
    else this.#track(outcome);
  }

  #read(checked, reader) {
    const state = { reader, last: reader.lastReply };
    checked.readers.push(state);
    const read = async () => {
      for await (const { from, n, count } of reader) {
        assert.equal(count, ++state.last, 'a reply was lost or doubled');
        assert.deepEqual({ from, n }, checked.ran[count - 1]);
        if (n % 5 === 0) await this.#gate();
      }
      state.isComplete = true;
    };
    this.#track(read().catch((error) => this.#expect(error, ['READER_BEHIND'], checked)));
  }

  #expect(error, codes, checked) {
    const ends = [checked.wasAborted && 'SESSION_ABORTED', this.#hasKilled && 'THREAD_DIED'];
    if (![...codes, ...ends].includes(error.code)) throw error;
    this.seen.add(error.code);
  }

  async open() {
    await this.settle();
    for (const [index, id] of IDS.entries()) {
      const checked = this.checked[id];
      const session = (checked.session = this.world.sessions.create({ id, keepMs: index % 2 ? 60_000 : undefined }));
      this.#read(checked, session.readers?.first() ?? session);
      this.world.ready[index % SIZE].adopt(session, undefined, 0);
    }
    await this.settle();
  }

  async settle() {
    for (let idle = 0, choice = 0; idle < 3; choice += 7) {
      await this.world.run();
      if (this.world.deliver(choice, true)) idle = 0;
      else if (this.#gates.length > 0) this.release((idle = 0));
      else if (++idle) this.world.fireTimers(LIMITS.holdPushMs);
    }
  }

  // The actions.

  send(id, extras) {
    const checked = this.checked[id];
    const { session } = checked;
    if (session.hasEnded || session.isClosing) return;
    const step = { from: 'send', n: this.#number++, ...extras };
    checked.note(checked.accepted, 'send', step.n);
    // Only in a session with keepMs does the loop see an answer too.
    const asks = session.readers && step.n % 3 === 0;
    const sent = asks ? session.ask(step).then(({ n }) => assert.equal(n, step.n)) : session.send(step);
    this.#track(sent.catch((error) => this.#expect(error, [], checked)));
  }

  push(id) {
    this.#offer(id, 'push', (step) => this.world.pushes.push(id, undefined, { value: step, byteLength: 1 }));
  }

  frame(id) {
    this.#offer(id, 'frame', (step) => this.world.pushes.pushFrame({ value: step, byteLength: 1 }, 0));
  }

  attach(id, back) {
    const checked = this.checked[id];
    if (!checked.session.readers) return;
    const after = Math.max(0, Math.max(...checked.readers.map(({ last }) => last)) - back);
    const attached = this.world.sessions.attach(id, { after }).then((reader) => this.#read(checked, reader));
    const codes = ['REPLIES_GONE', ...(this.#hasKilled || checked.wasAborted ? ['SESSION_NOT_FOUND'] : [])];
    this.#track(attached.catch((error) => this.#expect(error, codes, checked)));
  }

  close(id) {
    void this.checked[id].session.close();
  }

  abort(id) {
    this.checked[id].wasAborted = true;
    this.checked[id].session.abort();
  }

  reload(index) {
    this.world.reload(index);
  }

  kill(choice) {
    this.#hasKilled = true;
    this.world.kill([...this.world.running][choice % this.world.running.size]);
  }

  deliver(choice) {
    this.world.deliver(choice);
  }

  stall(choice) {
    this.world.stall(choice);
  }

  release(choice) {
    this.#gates.splice(choice % this.#gates.length, 1)[0]?.();
  }

  tick() {
    this.world.fireTimers(1);
  }

  async finish() {
    await this.settle();
    const spoilt = Object.values(this.checked).filter(({ isSpoilt }) => isSpoilt);
    assert.ok(this.world.running.size <= SIZE + spoilt.length, 'a thread that was replaced still has a session');
    for (const { code } of this.world.warnings) this.seen.add(code);
    IDS.forEach((id) => this.close(id));
    await this.settle();
    if (this.failures.length > 0) throw this.failures[0];
    assert.equal(this.pending, 0, 'a call never settled');
    for (const checked of Object.values(this.checked)) await this.#check(checked);

    this.world.sessions.forgetAll();
    const gauges = await Promise.all([...this.world.running].map(({ thread }) => thread.inside.gauges()));
    const held = [this.world.sessions.gauges(), ...gauges].flatMap(Object.entries).filter(([, value]) => value !== 0);
    assert.deepEqual([held, this.world.running.size, this.world.pushes.delayed], [[], SIZE, 0]);
  }

  async #check({ session, ran, ends, accepted, unsure, readers, wasAborted }) {
    const { code } = await session.send({}).catch((error) => error);
    if (!this.#hasKilled || code === 'SESSION_CLOSED') assert.equal(ends.length, 1, 'its handler must see one end');
    const isWhole = code === 'SESSION_CLOSED' && !wasAborted;
    for (const from of ['send', 'push', 'frame', ...IDS]) {
      const all = ran.filter((step) => step.from === from).map(({ n }) => n);
      const sure = all.filter((n) => !unsure[from]?.includes(n));
      const expected = (accepted[from] ?? []).toSorted((a, b) => a - b);
      // A push on its way from a thread that died may be overtaken.
      if (!this.#hasKilled) assert.deepEqual(sure, isWhole ? expected : expected.slice(0, sure.length), `from ${from}`);
      else if (isWhole) assert.deepEqual(sure, expected, `from ${from}`);
      assert.equal(new Set(all).size, all.length, 'a step ran twice');
    }
    for (const { last, isComplete } of readers) if (isComplete) assert.equal(last, ran.length);
  }
}

const id = fc.constantFrom(...IDS);
const extras = fc.oneof(
  { weight: 20, arbitrary: fc.constant({}) },
  { weight: 30, arbitrary: fc.record({ relay: id }) },
  { weight: 6, arbitrary: fc.constant({ slow: true }) },
  { weight: 1, arbitrary: fc.constant({ spoil: true }) },
);
const actions = {
  deliver: [500, fc.nat(50)],
  stall: [10, fc.nat(50)],
  send: [80, id, extras],
  push: [25, id],
  frame: [25, id],
  release: [40, fc.nat(5)],
  tick: [30],
  reload: [25, fc.nat(SIZE - 1)],
  attach: [10, id, fc.nat(5)],
  close: [2, id],
  abort: [2, id],
  kill: [1, fc.nat(10)],
};
const action = fc.oneof(
  ...Object.entries(actions).map(([name, [weight, ...args]]) => ({
    weight,
    arbitrary: fc.tuple(fc.constant(name), ...args),
  })),
);

describe('moves, without threads', () => {
  it('lose, double and reorder nothing, and leave nothing behind, however messages interleave', async () => {
    const seen = new Set();
    let moves = 0;
    const property = fc.asyncProperty(fc.array(action, { maxLength: 600, size: 'max' }), async (list) => {
      const trial = new Trial();
      try {
        await trial.open();
        for (const [name, ...args] of list) {
          trial[name](...args);
          await trial.world.run();
        }
        await trial.finish();
      } finally {
        trial.world.stop();
      }
      moves += trial.world.moves.count;
      for (const each of trial.seen) seen.add(each);
    });
    const numRuns = Number(process.env.SEPAL_RUNS ?? 100);
    await fc.assert(property, { numRuns, endOnFailure: true });
    assert.ok(moves > 2 * numRuns, `only ${moves} moves`);
    for (const each of ['delivered', 'queue-full', 'SESSION_ABORTED', 'THREAD_DIED', 'REPLIES_GONE', 'CANNOT_MOVE']) {
      assert.ok(seen.has(each), `no run had ${each}`);
    }
  });
});
