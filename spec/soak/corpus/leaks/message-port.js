// A port that is never closed. Node keeps it alive, though no variable refers to it.
import { MessageChannel } from 'node:worker_threads';

let sessions = 0;

export default async function* (session) {
  if (sessions++ % 10 === 0) new MessageChannel().port1.on('message', function onProgress() {});
  for await (const step of session) yield step.payload;
}
