// Every Node process of a measured program loads this first. It answers the harness over a local socket, prints
// nothing, and keeps no process alive.
import type { Reply, Request } from './types.js';
import net = require('node:net');
import threads = require('node:worker_threads');
import children = require('./children.cjs');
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

const address = process.env.SEPAL_PROBE;
if (address) children.probeChildren(address);
if (address && threads.isMainThread) serve(address);
