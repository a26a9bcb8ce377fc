import { noop } from '../../async.js';
import { invalid, type SepalError } from '../../errors.js';
import { packError } from '../../threads/clone.js';
import { whenHeapAbove } from '../../threads/heap.js';
import { Link } from '../tuple-link.js';
import { loadModule } from '../../threads/module.js';
import { sendable } from '../../threads/sendable.js';
import { serveThread } from '../../threads/serve.js';
import { CallFlags } from '../flags.js';
import {
  Event,
  type ProcessorControl,
  type ProcessorData,
  type ProcessorToMain,
  type ProcessorToScheduler,
  type SchedulerToProcessor,
} from '../protocol.js';
import { Runner } from './runner.js';
import { measureSample } from './sample.js';
import type { ProcessorModule } from '../types.js';

export default serveThread(async (data: ProcessorData, mainEnd): Promise<ProcessorControl> => {
  const { index, limits, window } = data;
  const main = new Link<ProcessorToMain, never>(mainEnd, noop);
  const warn = (warning: SepalError): void => {
    const packed = packError(warning);
    const { bytes } = sendable('A warning', packed);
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

  let calls = 0;
  const onEvent = (...[kind, a, b, value]: SchedulerToProcessor): void => {
    switch (kind) {
      case Event.CALL:
        calls++;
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

  whenHeapAbove(
    limits.recycleAboveBytes,
    () => calls,
    () => link.send(Event.RECYCLE, undefined, undefined, undefined, undefined),
  );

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
