// Passes the probe on to child processes and worker threads, whatever options they are started with.
import type { WorkerStart } from './types.js';
import childProcess = require('node:child_process');
import modules = require('node:module');
import threads = require('node:worker_threads');
import channel = require('./channel.cjs');
import workers = require('./workers.cjs');

type Environment = Record<string, string | undefined>;

interface Spawner {
  spawn: (this: Spawner, options: { envPairs?: string[] }) => unknown;
}

const PRELOAD = require.resolve('./preload.cjs');
const START_KEY = 'sepal probe';
/** For NODE_OPTIONS, which reads quotes and backslashes as JSON does. */
const PRELOAD_FLAG = `--require ${JSON.stringify(PRELOAD)}`;

/** The variables that make a Node process load the probe and connect to `address`. */
function probeVariables(address: string, nodeOptions = ''): Environment {
  const options = nodeOptions.includes(PRELOAD_FLAG) ? nodeOptions : `${PRELOAD_FLAG} ${nodeOptions}`.trim();
  return { NODE_OPTIONS: options, SEPAL_PROBE: address };
}

/** Every asynchronous way of starting a child ends in this one method, also with an `env` that inherits nothing. */
function probeProcesses(address: string): void {
  const prototype = childProcess.ChildProcess.prototype as unknown as Spawner;
  const { spawn } = prototype;
  prototype.spawn = function (options) {
    const pairs = options.envPairs ?? [];
    const nodeOptions = pairs.find((pair) => pair.startsWith('NODE_OPTIONS='))?.slice('NODE_OPTIONS='.length);
    const added = { ...probeVariables(address, nodeOptions), SEPAL_PROBE_PARENT: process.pid };
    const kept = pairs.filter((pair) => !Object.hasOwn(added, pair.split('=', 1)[0]!));
    const envPairs = [...kept, ...Object.entries(added).map(([name, value]) => `${name}=${value}`)];
    return spawn.call(this, { ...options, envPairs });
  };
}

/** A worker inherits the probe with its parent's flags, unless it has flags or an environment of its own. */
function withProbe(options: threads.WorkerOptions | undefined, address: string): threads.WorkerOptions | undefined {
  const { execArgv, env } = options ?? {};
  if (Array.isArray(execArgv)) return { ...options, execArgv: [...execArgv, '--require', PRELOAD] };
  if (typeof env !== 'object' || env === null) return options;
  return { ...options, env: { ...env, ...probeVariables(address, env.NODE_OPTIONS) } };
}

function probeWorkers(address: string): void {
  const { Worker } = threads;
  const ids = new WeakMap<threads.Worker, number>();
  (threads as { Worker: unknown }).Worker = new Proxy(Worker, {
    construct(_, [file, options]: [string | URL, threads.WorkerOptions?], newTarget) {
      const url = options?.eval ? '' : String(file).replace(/^data:.*/s, '');
      // A new worker gets a copy of this. Threads of Node's own, such as the one for module hooks, get none.
      threads.setEnvironmentData(START_KEY, { url, parentId: threads.threadId, address } satisfies WorkerStart);
      try {
        const worker = Reflect.construct(Worker, [file, withProbe(options, address)], newTarget) as threads.Worker;
        ids.set(worker, worker.threadId);
        return worker;
      } finally {
        threads.setEnvironmentData(START_KEY, undefined!);
      }
    },
  });
  modules.syncBuiltinESMExports();
  // Not a listener, because some pools remove every listener before they end a worker.
  const prototype = Worker.prototype as { emit: (this: threads.Worker, ...args: unknown[]) => boolean };
  const { emit } = prototype;
  prototype.emit = function (...args) {
    if (args[0] === 'exit' && ids.has(this)) channel.send(0, { ended: ids.get(this)! });
    return emit.apply(this, args);
  };
}

/** From now on, what this thread starts has the probe. */
function probeChildren(address: string): void {
  if (threads.isMainThread) workers.listen();
  probeProcesses(address);
  probeWorkers(address);
}

/** On a worker thread, what its parent left for it. It can be taken once. */
function takeWorkerStart(): WorkerStart | undefined {
  const start = threads.getEnvironmentData(START_KEY) as WorkerStart | undefined;
  threads.setEnvironmentData(START_KEY, undefined!);
  return start;
}

export = { PRELOAD_FLAG, probeVariables, probeChildren, takeWorkerStart };
