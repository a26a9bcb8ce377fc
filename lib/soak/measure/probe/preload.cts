// Every process and worker thread of a measured program loads this first. A process answers the harness over a local
// socket. The probe prints nothing, and keeps nothing alive.
import type { Reply, Request } from './types.js';
import net = require('node:net');
import threads = require('node:worker_threads');
import children = require('./children.cjs');
import inWorker = require('./in-worker.cjs');
import own = require('./process.cjs');

function serve(address: string): void {
  own.listen();
  const socket = net.connect(address).setEncoding('utf8').unref();
  const reply = (message: Reply): void => void socket.write(`${JSON.stringify(message)}\n`);

  function handle(request: Request): void {
    if ('killAfterCloseMs' in request) {
      const kill = (): boolean => process.kill(process.pid, 'SIGKILL');
      socket.once('close', () => setTimeout(kill, request.killAfterCloseMs).unref());
      return;
    }
    const { id, method, args } = request;
    (own.probe[method] as (...args: unknown[]) => Promise<unknown>)(...args).then(
      (value) => reply({ id, value }),
      (error: Error) => reply({ id, error: error.message }),
    );
  }

  let partial = '';
  socket.on('data', (text: string) => {
    const lines = (partial + text).split('\n');
    partial = lines.pop()!;
    for (const line of lines) handle(JSON.parse(line) as Request);
  });
  socket.on('error', () => {}); // The harness has gone, which is no fault of the program.
}

const start = children.takeWorkerStart();
const address = threads.isMainThread ? process.env.SEPAL_PROBE : start?.address;
if (address) {
  children.probeChildren(address);
  if (start) inWorker.serve(start);
  else serve(address);
}
