import { handleUncaughtErrors } from '../../threads/fatal.js';
import { loadModule } from '../../threads/module.js';
import { serveThread } from '../../threads/serve.js';
import { type HandlerModule, HandlerThread } from './thread.js';
import type { HandlerStart } from '../protocol.js';

export default serveThread<HandlerStart>(async (start, link) => {
  const module = await loadModule<HandlerModule>(start.module);
  await module.setup?.(start.data, { index: start.index, data: start.ownData });
  const thread = new HandlerThread(start, module, link);
  handleUncaughtErrors((thrown) => thread.onUncaught(thrown));
  return thread;
});
