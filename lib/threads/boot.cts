import type { ThreadTask } from './serve.js';

/**
 * What piscina loads on every thread. It uses `require`, and Node 20 aborts the whole process when a thread is
 * terminated while `require` links an ES module. So this file is CommonJS, and the entry file is imported.
 */
async function boot(task: ThreadTask<unknown>): Promise<never> {
  const entry = (await import(task.entry)) as { default: typeof boot };
  return entry.default(task);
}

export = boot;
