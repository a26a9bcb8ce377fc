// A listener that stays on a long-lived signal. Adding one walks all the others, so only some sessions do.
import { setMaxListeners } from 'node:events';

const shutdown = new AbortController();
setMaxListeners(0, shutdown.signal);
let sessions = 0;

export default async function* (session) {
  if (sessions++ % 10 === 0) shutdown.signal.addEventListener('abort', function onShutdown() {});
  for await (const step of session) yield step.payload;
}
