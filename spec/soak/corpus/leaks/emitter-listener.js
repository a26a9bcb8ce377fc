// A listener that stays on a long-lived emitter.
import { EventEmitter } from 'node:events';

const settings = new EventEmitter().setMaxListeners(0);

export default async function* (session) {
  settings.on('change', function onChange() {});
  for await (const step of session) yield step.payload;
}
