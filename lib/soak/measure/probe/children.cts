// Passes the probe on to child processes, through their environment.
import childProcess = require('node:child_process');

type Environment = Record<string, string | undefined>;

interface Spawner {
  spawn: (this: Spawner, options: { envPairs?: string[] }) => unknown;
}

/** For NODE_OPTIONS, which reads quotes and backslashes as JSON does. */
const PRELOAD_FLAG = `--require ${JSON.stringify(require.resolve('./preload.cjs'))}`;

/** The variables that make a Node process load the probe and connect to `address`. */
function probeVariables(address: string, nodeOptions = ''): Environment {
  const options = nodeOptions.includes(PRELOAD_FLAG) ? nodeOptions : `${PRELOAD_FLAG} ${nodeOptions}`.trim();
  return { NODE_OPTIONS: options, SEPAL_PROBE: address };
}

/** Every asynchronous way of starting a child ends in this one method, also with an `env` that inherits nothing. */
function probeChildren(address: string): void {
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

export = { PRELOAD_FLAG, probeVariables, probeChildren };
