// Sees each thread, port, timer, socket and child process as the main thread makes it.
// async_hooks would too, but it also hooks every promise, which a spec of 100,000 sessions cannot afford.
import { subscribe } from 'node:diagnostics_channel';
import { syncBuiltinESMExports } from 'node:module';
import net from 'node:net';
import timers from 'node:timers';
import timerPromises from 'node:timers/promises';
import { inspect } from 'node:util';
import { MessagePort } from 'node:worker_threads';

const unref = (resource) => resource.unref();

function isBound(socket) {
  try {
    return Boolean(socket.address());
  } catch {
    return false;
  }
}

/** `dismiss` stops a reported survivor from keeping mocha alive. */
const KINDS = {
  thread: { name: 'thread', isAlive: (worker) => worker.threadId !== -1, dismiss: unref },
  port: { name: 'port', isAlive: (port) => port[inspect.custom]().active, dismiss: unref },
  timer: { name: 'timer', isAlive: (timer) => !timer._destroyed, dismiss: unref },
  sleep: { name: 'timer', isAlive: (sleep) => sleep.pending, dismiss: () => {} },
  socket: { name: 'socket', isAlive: (socket) => !socket.destroyed, dismiss: unref },
  datagram: { name: 'socket', isAlive: isBound, dismiss: unref },
  server: { name: 'server', isAlive: (server) => server.listening, dismiss: unref },
  child: {
    name: 'child process',
    isAlive: (child) => child.pid !== undefined && child.exitCode === null && child.signalCode === null,
    dismiss: (child) => child.kill('SIGKILL'),
  },
};

function afterCall(owner, name, observe) {
  owner[name] = new Proxy(owner[name], {
    apply(original, self, args) {
      const result = Reflect.apply(original, self, args);
      return observe(result, self) ?? result;
    },
  });
}

/** Calls `made(kind, resource)` from inside the call that makes each one, for the rest of the process. */
export function watchResources(made) {
  subscribe('worker_threads', ({ worker }) => made(KINDS.thread, worker));
  subscribe('child_process', ({ process }) => made(KINDS.child, process));
  subscribe('net.server.socket', ({ socket }) => made(KINDS.socket, socket));
  subscribe('udp.socket', ({ socket }) => made(KINDS.datagram, socket));
  afterCall(net.Socket.prototype, 'connect', (_, socket) => void made(KINDS.socket, socket));
  afterCall(net.Server.prototype, 'listen', (_, server) => void made(KINDS.server, server));

  // Mocha took its own copies of these when it loaded, so its timers are not seen.
  for (const name of ['setTimeout', 'setInterval']) {
    afterCall(timers, name, (timer) => void made(KINDS.timer, timer));
    globalThis[name] = timers[name];
  }
  afterCall(timerPromises, 'setTimeout', (promise) => {
    const sleep = { pending: true };
    made(KINDS.sleep, sleep);
    return promise.finally(() => (sleep.pending = false));
  });
  syncBuiltinESMExports();

  // A port that arrives in a message passes no constructor. Every port does get a table of listeners.
  const listeners = Object.getOwnPropertySymbols(new EventTarget()).find((key) => key.description === 'kEvents');
  Object.defineProperty(MessagePort.prototype, listeners, {
    set(value) {
      Object.defineProperty(this, listeners, { value, writable: true });
      made(KINDS.port, this);
    },
  });
}
