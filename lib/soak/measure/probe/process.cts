// Measures the process that it runs in, from its main thread.
import type { ProcessProbe, ProcessReading, ThreadReading, Traffic } from './types.js';
import fs = require('node:fs');
import thread = require('./thread.cjs');
import traffic = require('./traffic.cjs');
import workers = require('./workers.cjs');

type Cluster = typeof import('node:cluster').default;

function unlessMissing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

const parentPid = Number(process.env.SEPAL_PROBE_PARENT) || undefined;
const [, entry] = process.argv;
const script = entry && (unlessMissing(() => fs.realpathSync(entry)) ?? entry);

const readProcess = (): ProcessReading => ({
  resident: process.memoryUsage.rss(),
  descriptors: unlessMissing(() => fs.readdirSync('/dev/fd').length),
  threads: unlessMissing(() => fs.readdirSync('/proc/self/task').length),
});

const probe: ProcessProbe = {
  async status() {
    const cluster = require('node:cluster') as Cluster;
    const states = Object.values(cluster.workers ?? {}) as { state?: string }[];
    return {
      pid: process.pid,
      nodeVersion: process.version,
      parentPid,
      script,
      isClusterWorker: cluster.isWorker,
      startingWorkers: states.filter(({ state }) => state !== 'listening').length,
      ports: [...traffic.ports],
      resident: process.memoryUsage.rss(),
      ...traffic.read(),
    };
  },
  workers: async () => workers.list(),
  readProcess: async () => readProcess(),
  async readThread(threadId) {
    if (threadId === 0) return thread.read();
    const [reading, served] = await workers.call<[ThreadReading, Traffic]>(threadId);
    traffic.add(served);
    return reading;
  },
  snapshot: async (threadId, path, isLast) =>
    threadId === 0 ? thread.snapshot(path, isLast) : workers.call(threadId, { path, isLast }),
};

/** Starts counting, and returns the function that stops it. */
function listen(): () => void {
  thread.listen();
  traffic.listen();
  return () => {
    thread.stopListening();
    traffic.stopListening();
  };
}

export = { probe, listen, readProcess };
