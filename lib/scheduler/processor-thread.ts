import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { noop } from '../async.js';
import { invalid, type SepalError } from '../errors.js';
import { cloneBytes, packError } from '../threads/clone.js';
import { Link } from '../threads/link.js';
import { loadModule } from '../threads/module.js';
import { serveThread } from '../threads/serve.js';
import { CallFlags } from './flags.js';
import { heldBytes } from './meter.js';
import {
  Event,
  type ProcessorControl,
  type ProcessorData,
  type ProcessorToMain,
  type ProcessorToScheduler,
  type SchedulerToProcessor,
} from './protocol.js';
import { Runner } from './runner.js';
import { measureSample } from './sample.js';
import type { ProcessorModule } from './types.js';

const MEMORY_CHECK_MS = 250;

function isAboveAfterCollection(bytes: number): boolean {
  if (heldBytes() <= bytes) return false;
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc') as () => void;
  collect();
  collect(); // Buffers that the first one found dead are only then sure to be off the count.
  return heldBytes() > bytes;
}

export default serveThread(async (data: ProcessorData, mainEnd): Promise<ProcessorControl> => {
  const { index, limits, window } = data;
  const main = new Link<ProcessorToMain, never>(mainEnd, noop);
  const warn = (warning: SepalError): void => {
    const packed = packError(warning);
    const bytes = cloneBytes(packed);
    // A main thread that has a link's worth of unread warnings needs no more.
    if (main.hasRoom(bytes)) main.sendCharged(bytes, Event.WARNING, undefined, undefined, packed, undefined);
  };

  const module = await loadModule<ProcessorModule>(data.module);
  for (const name of ['release', 'discard'] as const) {
    if (module[name] !== undefined && typeof module[name] !== 'function') {
      throw invalid(`Its export ${name}`, 'a function', module[name]);
    }
  }
  await module.setup?.(data.data, { index, data: data.lifeData });
  const measured = await measureSample(module, data, warn);

  const flags = new CallFlags(data.cells, limits);
  const runner = new Runner(module, index, {
    flags,
    window,
    warn,
    poll: () => link.drain(),
    // Parts and results leave at once, because the code that runs next may never yield.
    sendPart(flag, bytes, part) {
      link.send(Event.PART, flag, bytes, part, undefined);
      link.flush();
    },
    returned: (slot, result) => link.send(Event.RETURNED, slot, undefined, result, undefined),
    released: (session) => link.send(Event.RELEASED, session, undefined, undefined, undefined),
  });

  let worked = false;
  const onEvent = (...[kind, a, b, value]: SchedulerToProcessor): void => {
    switch (kind) {
      case Event.CALL:
        worked = true;
        if (flags.take(a)) void runner.call(a, b, value);
        return;
      case Event.CANCEL:
        return runner.cancel(a);
      case Event.READ:
        return runner.read(a, b, value);
      case Event.RELEASE:
        return runner.end(a, b);
    }
  };
  const link: Link<ProcessorToScheduler, SchedulerToProcessor> = new Link(data.link, onEvent, () =>
    runner.endAll('SCHEDULER_DIED'),
  );
  link.send(Event.HELLO, module.release !== undefined, undefined, measured, undefined);
  link.flush();

  if (limits.recycleAboveBytes !== Infinity) {
    // Only after work, or a module that is too large from the start would be replaced without end.
    const check = setInterval(() => {
      if (!worked) return;
      worked = false;
      if (!isAboveAfterCollection(limits.recycleAboveBytes)) return;
      clearInterval(check);
      link.send(Event.RECYCLE, undefined, undefined, undefined, undefined);
    }, MEMORY_CHECK_MS);
  }

  return {
    async broadcast(value) {
      await module.onBroadcast?.(value);
    },
    async close() {
      link.drain();
      runner.endAll('POOL_CLOSED');
      await runner.idle();
      await module.teardown?.();
    },
  };
});
