// The pool's real handlers, mesh and caller on one thread. A message arrives, and a timer fires, only when told to.
import { setImmediate } from 'node:timers/promises';
import { MessageChannel, MessagePort } from 'node:worker_threads';
import { SepalError } from 'sepal';
import { HandlerProxy } from '#lib/pool/caller/handler-proxy.js';
import { Moves } from '#lib/pool/caller/moves.js';
import { Pushes } from '#lib/pool/caller/pushes.js';
import { Sessions } from '#lib/pool/caller/sessions.js';
import { Counters } from '#lib/pool/counters.js';
import { HandlerThread } from '#lib/pool/handler/thread.js';
import { linkBound, poolSettings } from '#lib/pool/options.js';
import { createLink } from '#lib/threads/link.js';

const CLOSED = Symbol('closed');
/** Longer timers are time limits, which never pass here. */
const MAX_FIRED_MS = 100;

/** One direction of a link, to the thread `to`. */
class Wire {
  posted = [];
  listeners = {};
  isClosed = false;

  constructor(from, to) {
    Object.assign(this, { from, to });
  }
  post(batch) {
    if (!this.isClosed) this.posted.push(batch);
    this.isClosed ||= batch === CLOSED;
  }
  deliver() {
    const batch = this.posted.shift();
    if (!this.to.isDown) this.listeners[batch === CLOSED ? 'close' : 'message'](batch);
  }
}

/** A link reads a port with `receiveMessageOnPort`, which takes only a real one. This one is always empty. */
function portOn(outgoing, incoming) {
  const { port1 } = new MessageChannel();
  port1.close();
  const listen = (event, listener) => (incoming.listeners[event] = listener);
  const postMessage = (batch, transfer = []) =>
    outgoing.post(transfer.some((item) => item instanceof MessagePort) ? batch : structuredClone(batch, { transfer }));
  return Object.assign(port1, { on: listen, once: listen, postMessage, close: () => outgoing.post(CLOSED) });
}

export class World {
  /** The handlers that run, and by index those that take new sessions. */
  running = new Set();
  ready = [];
  warnings = [];
  #wires = [];
  #stalled = [];
  #timers = new Set();
  #globals = { setTimeout, setInterval, clearTimeout, clearInterval };
  /** Far in the past, so that no loop ever finds that it has run for long, and pauses. */
  #nowMs = -1e9;
  #main = {};
  #module;

  /** Call `stop` afterwards: it has the global timers and the clock until then. */
  constructor(module, options) {
    const startTimer = (callback, ms) => {
      const timer = { callback, unref: () => timer };
      if (ms <= MAX_FIRED_MS) this.#timers.add(timer);
      return timer;
    };
    const clear = (timer) => void this.#timers.delete(timer);
    Object.assign(globalThis, {
      setTimeout: startTimer,
      setInterval: startTimer,
      clearTimeout: clear,
      clearInterval: clear,
    });
    performance.now = () => this.#nowMs;
    this.#module = module;
    this.limits = poolSettings({ handler: 'unused', messages: 'values', ...options });
    this.sessions = new Sessions(this.limits, () => {});
    this.pushes = new Pushes(this.sessions, (lane) => this.ready[lane % this.limits.size]);
    this.moves = new Moves(this.sessions, (index) => (this.ready[index].hasJoined ? this.ready[index] : undefined));
    for (let index = 0; index < this.limits.size; index++) this.ready[index] = this.#start(index);
  }

  stop() {
    Object.assign(globalThis, this.#globals);
    delete performance.now;
  }

  /** Starts a thread beside the one that is ready, and retires that one once the new one has joined. */
  reload(index) {
    const old = this.ready[index];
    if (old.successor || !old.hasJoined) return;
    old.successor = this.#start(index, async () => {
      this.ready[index] = old.successor;
      await old.drain(Infinity);
      this.#end(old);
    });
  }

  kill(handler) {
    const { index } = handler;
    if (!handler.hasJoined) return;
    this.#end(handler);
    if (this.ready[index] === handler) this.ready[index] = handler.successor ?? this.#start(index);
  }

  /** False if no message is on its way. A stalled wire is passed over, unless `evenStalled`. */
  deliver(choice, evenStalled) {
    const busy = this.#busy().filter((wire) => evenStalled || !this.#stalled.includes(wire));
    busy[choice % busy.length]?.deliver();
    return busy.length > 0;
  }

  /** Holds up one wire's messages, until two later wires are stalled, while a whole move may pass on the others. */
  stall(choice) {
    const busy = this.#busy();
    if (busy.length > 0) this.#stalled = [busy[choice % busy.length], this.#stalled[0]];
  }

  fireTimers(afterMs) {
    this.#nowMs += afterMs;
    for (const timer of Array.from(this.#timers)) if (this.#timers.delete(timer)) timer.callback();
  }

  /** Runs all that can run without a message or a timer. */
  run() {
    return setImmediate();
  }

  #busy() {
    return this.#wires.filter(({ posted, listeners }) => posted.length > 0 && listeners.message);
  }

  #link(a, b) {
    const [out, back] = [new Wire(a, b), new Wire(b, a)];
    const [near, far] = createLink(linkBound(this.limits));
    near.port.close();
    this.#wires.push(out, back);
    return [
      { ...near, port: portOn(out, back) },
      { ...far, port: portOn(back, out) },
    ];
  }

  #start(index, onJoined) {
    const thread = { info: { kind: 'handler', index }, isDown: false };
    const [near, far] = this.#link(this.#main, thread);
    const { limits, memory: leases } = this.sessions;
    const start = { index, limits, leases, counters: new Counters().memory, tracing: new Int32Array(1) };
    const inside = new HandlerThread(start, this.#module, far);
    const handler = new HandlerProxy(Object.assign(thread, { link: near, inside }), 0, this.sessions, {
      warn: (warning) => this.warnings.push(warning),
      moved: (move) => this.moves.add(move),
      dying() {},
    });
    for (const other of this.running) {
      const [ours, theirs] = this.#link(thread, other.thread);
      handler.connect(ours);
      other.connect(theirs);
    }
    this.running.add(handler);
    this.#flush(this.#main, thread); // As the control call does.
    void inside.join().then(() => {
      handler.hasJoined = true;
      void onJoined?.();
      this.moves.retry();
    });
    return handler;
  }

  #flush(from, to) {
    const wire = this.#wires.find((each) => each.from === from && each.to === to);
    while (wire.posted.length > 0) wire.deliver();
  }

  #end(handler) {
    const { thread } = handler;
    if (!this.running.delete(handler)) return;
    thread.isDown = true;
    for (const wire of this.#wires) if (wire.from === thread) wire.post(CLOSED);
    this.#flush(thread, this.#main);
    handler.onDown(new SepalError('THREAD_DIED', 'It was killed'));
    handler.onExit();
  }
}
