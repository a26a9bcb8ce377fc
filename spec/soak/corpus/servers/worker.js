// The module runs on a worker thread that inherits no flag and no variable.
import { createServer } from 'node:http';
import { isMainThread, parentPort, Worker } from 'node:worker_threads';

if (isMainThread) {
  const waiting = new Map();
  const worker = new Worker(new URL(import.meta.url), {
    execArgv: [],
    env: { CORPUS_MODULE: process.env.CORPUS_MODULE },
  });
  worker.on('message', ({ id, reply }) => {
    waiting.get(id).end(reply);
    waiting.delete(id);
  });
  createServer((request, response) => {
    waiting.set(request.url, response);
    worker.postMessage(request.url);
  }).listen(process.env.PORT, '127.0.0.1');
} else {
  const { serve } = await import('./session.js');
  parentPort.on('message', async (id) => parentPort.postMessage({ id, reply: await serve(id, id) }));
}
