// Prints the defaults on a Linux machine of 16 CPUs, whose kernel files are those in the first argument.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';

const files = JSON.parse(process.argv[2]);
const { readFileSync } = fs;
fs.readFileSync = (path, ...rest) => (/^\/(proc|sys)\//.test(path) ? (files[path] ?? '') : readFileSync(path, ...rest));
os.availableParallelism = () => 16;
syncBuiltinESMExports();

const { HandlerPool } = await import('sepal');
const { SwarmNode } = await import('sepal/swarm');
const pool = await HandlerPool.start({ handler: new URL('../../soak/corpus/clean/echo.js', import.meta.url) });
await pool.close();

// The start is given up once it has logged its threads, which may be more than this machine has cores.
const stop = new AbortController();
const info = ({ threads }) =>
  threads && (console.log(`${threads} threads, ${pool.limits.size} handlers`), stop.abort());
const options = { threads: 'auto', device: 'cpu', logger: { debug() {}, warn() {}, info }, signal: stop.signal };
await SwarmNode.start({ model: 'tiny', ...options }).catch((error) => stop.signal.aborted || Promise.reject(error));
