import type { SepalError } from '../../errors.js';
import { packError } from '../../threads/clone.js';
import { Link } from '../../threads/link.js';
import { sendable } from '../../threads/sendable.js';
import { serveThread } from '../../threads/serve.js';
import { Status } from '../memory/status.js';
import type {
  HandlerToProcessor,
  MainToProcessor,
  ProcessorControl,
  ProcessorStart,
  ProcessorToHandler,
  ProcessorToMain,
} from '../protocol.js';
import { ProcessorLoop } from './loop.js';
import { loadHere } from './module.js';
import { measureSample } from './sample.js';
import type { TaskSource } from './task.js';

interface HandlerSource extends TaskSource {
  readonly link: Link<ProcessorToHandler, HandlerToProcessor>;
}

/** A processor's thread: it loads the module, and joins the loop to the handlers and to the main thread. */
export default serveThread(async (start: ProcessorStart, mainEnd): Promise<ProcessorControl> => {
  const { cells, nextCheckAtMs } = start.status;
  /** By number. A handler that is gone stays until its sessions are released. */
  const handlers = new Map<number, HandlerSource>();
  /** Set while something waits for the last session to go. */
  let onEmpty: (() => void) | undefined;
  let isClosing = false;

  const main = new Link<ProcessorToMain, MainToProcessor>(mainEnd, (message) => {
    if (message.kind === 'handler') join(message);
    else if (handlers.has(message.handler)) part(handlers.get(message.handler)!);
  });

  function join({ handler, end, table }: Extract<MainToProcessor, { kind: 'handler' }>): void {
    const onClose = (): void => part(source);
    const link: HandlerSource['link'] = new Link(end, (message) => isClosing || receive(source, message), onClose);
    const source: HandlerSource = {
      link,
      table,
      tasks: [],
      sessions: new Map(),
      send: (message) => link.send(message),
      flush: () => link.flush(),
    };
    handlers.set(handler, source);
  }

  function receive(source: HandlerSource, message: HandlerToProcessor): void {
    if (message.kind === 'adopt') loop.adopt(source, message.session, handlers.values());
    else loop.receive(source, message);
  }

  /** For a handler that is gone. A second call does no harm. */
  function part(source: HandlerSource): void {
    source.link.close();
    loop.endAll(source, 'THREAD_DIED');
    onForget(source);
  }

  function tell(message: ProcessorToMain): void {
    main.send(message);
    main.flush(); // The code that runs next may never yield.
  }

  function warn(warning: SepalError): void {
    const packed = packError(warning);
    const { bytes } = sendable('A warning', packed);
    // A main thread that has a link's worth of unread warnings needs no more.
    if (main.hasRoom(bytes)) main.sendCharged(bytes, { kind: 'warning', warning: packed });
  }

  function poll(): void {
    for (const { link } of handlers.values()) link.drain();
  }

  function onDeadline(atMs: number): void {
    Atomics.or(cells, Status.RUNNING_CALLS, 0); // A barrier: a check that this misses sees the call's slots.
    if (atMs >= nextCheckAtMs[0]!) return;
    nextCheckAtMs[0] = atMs;
    tell({ kind: 'deadline' });
  }

  function onForget({ sessions }: TaskSource): void {
    if (sessions.size > 0) return;
    for (const [handler, source] of handlers) {
      if (!source.link.closed || source.sessions.size > 0) continue;
      handlers.delete(handler);
      tell({ kind: 'forgotten', handler });
    }
    checkEmpty();
  }

  function checkEmpty(): void {
    if (!onEmpty || [...handlers.values()].some(({ sessions }) => sessions.size > 0)) return;
    onEmpty();
    onEmpty = undefined;
  }

  const module = start.isolated ? await (await import('./isolated.js')).loadInChild(start) : await loadHere(start);
  await measureSample(module, start, warn);
  const loop = new ProcessorLoop(module, start, { poll, onDeadline, onForget, warn });
  Atomics.store(cells, Status.KEEPS_STATE, Number(module.keepsState));

  module.whenTooLarge(() => {
    if (isClosing) return;
    Atomics.store(cells, Status.DRAINING, 1);
    tell({ kind: 'draining' });
    poll();
    onEmpty = (): void => {
      Atomics.store(cells, Status.STOPPED, 1); // A task that is still on its way goes to the next life.
      tell({ kind: 'drained' });
    };
    checkEmpty();
  });

  return {
    broadcast: (value) => module.broadcast(value),
    async close() {
      main.drain();
      poll();
      isClosing = true;
      await new Promise<void>((resolve) => {
        onEmpty = resolve;
        for (const source of handlers.values()) loop.endAll(source, 'POOL_CLOSED');
        checkEmpty();
      });
      await module.teardown();
    },
  };
});
