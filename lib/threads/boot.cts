/**
 * What piscina loads on every thread. It gives the task to the default export of the module that the task names.
 * Piscina uses `require`, and Node 20 aborts the whole process when a thread is terminated while `require` links an
 * ES module. So this file is CommonJS, and the module is imported.
 */
async function boot(task: { readonly entry: string }): Promise<unknown> {
  const entry = (await import(task.entry)) as { default: typeof boot };
  return entry.default(task);
}

export = boot;
