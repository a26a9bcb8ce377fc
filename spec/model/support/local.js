// The model on the spec's own thread, where the spec chooses every batch.
import { BlockSessions } from '#lib/model/blocks/sessions.js';
import { Embeddings, OutputHead } from '#lib/model/head/layers.js';
import { fetchEmbeddings, loadOutputHead } from '#lib/model/head/load.js';
import { blocksProcessor } from 'sepal/model';
import { device } from './blocks.js';

export async function localBlocks(checkpoint, options = {}) {
  const range = { start: options.start ?? 0, end: options.end ?? checkpoint.config.blocks };
  const defaults = { weights: checkpoint.gguf ? undefined : 'f32', threads: 1, budgetBytes: 2 ** 30, device };
  const { processor, dispose } = await blocksProcessor(checkpoint, { ...defaults, ...options, ...range });
  const handles = processor.beforeStart();
  const sessions = new BlockSessions(handles, processor.data);
  let opened = 0;
  const open = (reservedBytes = 2 ** 30) => ({ number: ++opened, reservedBytes });

  function task(session, input, sliceCost = 64) {
    const self = { session, sliceCost, input: structuredClone({ position: 0, ...range, ...input }) };
    return Object.assign(self, {
      suspend: (left) => void (self.left = left),
      fail: (error) => void (self.error = error),
    });
  }

  /** One call. Each task gets its `output`, its `error`, or the tokens that are `left`. */
  function call(...tasks) {
    for (const each of tasks) each.left = 0;
    const inputs = tasks.map(({ input }) => input);
    sessions.predict(inputs, tasks).forEach((output, i) => (tasks[i].output = output));
  }

  function run(session, input, sliceCost) {
    const only = task(session, input, sliceCost);
    do call(only);
    while (only.left > 0);
    if (only.error) throw only.error;
    return only.output;
  }

  const close = () => (sessions[Symbol.dispose](), processor.afterExit({ data: handles }), dispose());
  return { sessions, open, task, call, run, close };
}

export async function localLayers(checkpoint, { weights = checkpoint.gguf ? undefined : 'f32' } = {}) {
  const embeddings = new Embeddings(checkpoint.config, await fetchEmbeddings(checkpoint, { weights }));
  const native = await loadOutputHead(checkpoint, { weights, device });
  const handles = native.beforeStart(1);
  const head = new OutputHead(handles);
  const layers = { embed: (ids) => embeddings.rowsOf(ids), project: (rows) => head.project(rows) };
  return { layers, close: () => (head[Symbol.dispose](), native.afterExit(handles), native.dispose()) };
}
