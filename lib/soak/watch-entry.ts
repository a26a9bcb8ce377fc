// `node --import sepal/soak/watch server.js`. Worker threads and forked children inherit that flag, and must not start
// a watch of their own: the first process measures them.
import { isMainThread } from 'node:worker_threads';

if (!isMainThread) await import('./measure/probe/preload.cjs');
else if (!process.env.SEPAL_PROBE) await (await import('./watch-program.js')).watchProgram();
