import { deferred, noop } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { type PackedError, unpackError } from '../../threads/clone.js';
import { sharedNow } from '../memory/clock.js';
import { createMeasures, recordWork } from '../memory/measures.js';
import { createStatus } from '../memory/status.js';
import { createTable, Phase } from '../memory/table.js';
import { type LoopHost, type LoopSettings, ProcessorLoop } from './loop.js';
import type { LoadedModule } from './module.js';
import type { TaskSource } from './task.js';

/** Runs the module's sample twice, each time in a session of its own. The first warms up, and the second is timed. */
export async function measureSample(
  module: LoadedModule,
  settings: LoopSettings,
  warn: LoopHost['warn'],
): Promise<void> {
  const sample = await module.sample();
  if (!sample) return;
  const { cost, reservedBytes } = sample;
  // With a loop and figures of its own, so that the sample is counted nowhere and waits for no company.
  const limits = { ...settings.limits, maxBatchSize: 1 };
  const own = { ...settings, limits, measures: createMeasures(limits.count), status: createStatus() };

  async function run(session: number, input: unknown): Promise<number> {
    const [answered, forgotten] = [deferred<PackedError | undefined>(), deferred()];
    const loop = new ProcessorLoop(module, own, {
      poll: noop,
      onDeadline: noop,
      onForget: () => forgotten.resolve(),
      warn,
    });
    const table = createTable(1, 1);
    const send: TaskSource['send'] = (message) =>
      answered.resolve(message.kind === 'failed' ? message.error : undefined);
    const source: TaskSource = { table, tasks: [], sessions: new Map(), send, flush: noop };
    table.state[0] = Phase.QUEUED;
    table.cost[0] = cost;
    table.limitMs[0] = Infinity;
    table.submittedAtMs[0] = sharedNow();
    table.session[0] = session;
    table.sessionBytes[0] = reservedBytes;
    loop.receive(source, { kind: 'run', slot: 0, sessionId: 'sample', input, id: undefined });
    const error = await answered.promise;
    loop.endAll(source, 'SESSION_CLOSED');
    await forgotten.promise;
    if (!error) return table.runningMs[0]!;
    const cause = unpackError(error);
    throw new SepalError('TASK_FAILED', `its sample failed: ${messageOf(cause)}`, { cause });
  }

  await run(-1, structuredClone(sample.input));
  const ms = await run(-2, structuredClone(sample.input));
  if (cost > 0) recordWork(settings.measures, settings.index, cost, ms);
}
