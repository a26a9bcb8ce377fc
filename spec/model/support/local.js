// The model on the spec's own thread, where the spec chooses every batch.
import { BlockSessions } from '#lib/model/blocks/sessions.js';
import { fetchHead } from '#lib/model/checkpoint/index.js';
import { OuterLayers } from '#lib/model/head/layers.js';
import { HEAD_GRAPH_TENSORS } from '#lib/model/head/protocol.js';
import { NativeModel, openDevice } from '#lib/model/native/model.js';
import { blocksProcessor } from 'sepal/model';
import { device } from './blocks.js';

/** `edit` may change the loaded blocks before they run. */
export async function localBlocks(checkpoint, { edit = (loaded) => loaded, ...options } = {}) {
  const range = { start: options.start ?? 0, end: options.end ?? checkpoint.config.blocks };
  const defaults = { weights: 'f32', threads: 1, budgetBytes: 2 ** 30, device };
  const { processor, dispose } = await blocksProcessor(checkpoint, { ...defaults, ...options, ...range });
  const handles = processor.beforeStart();
  const sessions = new BlockSessions(handles, edit(processor.data));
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

  const close = () => (processor.afterExit({ data: handles }), dispose());
  const heldBuffers = () => handles.buffers.filter(Boolean);
  return { sessions, handles, open, task, call, run, heldBuffers, close };
}

export async function localLayers(checkpoint, { tie } = {}) {
  const files = await fetchHead(checkpoint);
  if (tie) files.output = files.embeddings;
  const native = new NativeModel(await openDevice(device), 2);
  const [norm, output] = [native.weights.vector([files.norm]), native.weights.matrix('f32', files.output)];
  await native.weights.load();
  const handles = native.beforeStart({ threads: 1, tensors: HEAD_GRAPH_TENSORS, buffers: 0 });
  const layers = new OuterLayers({ checkpoint, embeddings: files.embeddings, norm, output, handles });
  return { layers, close: () => (native.afterExit(handles), native.dispose()) };
}
