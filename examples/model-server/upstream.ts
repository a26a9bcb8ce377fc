import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

let atOnce = 0;
export const seen = { mostAtOnce: 0, aborted: 0 };

/** Stands in for a model server: it says the prompt back in capitals, a word at a time. */
export const upstream = createServer((request, response) => void answer(request, response));

async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
  seen.mostAtOnce = Math.max(seen.mostAtOnce, ++atOnce);
  response.once('close', () => {
    atOnce--;
    if (response.writableEnded) return;
    seen.aborted++;
    upstream.emit('aborted');
  });
  for (const word of (await text(request).catch(() => '')).split(' ')) {
    await sleep(10);
    if (response.destroyed) return;
    response.write(`${word.toUpperCase()} `);
  }
  response.end();
}
