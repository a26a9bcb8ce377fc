import { noop } from '../../async.js';
import { invalid, messageOf, SepalError } from '../../errors.js';
import { type Failure, toError } from '../failure.js';
import { CallFlags } from '../flags.js';
import { checkAmount } from '../options.js';
import { Answer, type CallEntry, type CallResult, type ProcessorData } from '../protocol.js';
import { Runner } from './runner.js';
import type { ProcessorModule } from '../types.js';

/** Runs the module's sample twice, each time in a session of its own, and times the second. The first warms up. */
export async function measureSample(
  module: ProcessorModule,
  { index, limits, window }: ProcessorData,
  warn: (warning: SepalError) => void,
): Promise<{ cost: number; ms: number } | undefined> {
  if (module.sample === undefined) return undefined;
  const sample = typeof module.sample === 'function' ? await module.sample() : module.sample;
  if (!Object.hasOwn(Object(sample) as object, 'input')) throw invalid('sample', 'an object with an input', sample);
  const { input, cost = 1, reservedBytes = 0 } = sample;
  checkAmount('sample.cost', cost);

  let result!: CallResult;
  const shape = { concurrency: 1, maxBatchSize: 1 };
  const runner = new Runner(module, index, {
    flags: new CallFlags(CallFlags.allocate(shape), shape),
    window,
    sendPart: noop,
    poll: noop,
    returned: (_slot, returned) => (result = returned),
    released: noop,
    warn,
  });

  let ms = 0;
  for (const session of [-1, -2]) {
    let first: CallEntry[4] = [session, 'sample', structuredClone(input), undefined, false];
    let remaining = cost;
    const startMs = performance.now();
    do {
      await runner.call(0, false, [[0, remaining, Math.min(remaining, limits.maxSliceCost), reservedBytes, first]]);
      first = undefined;
      remaining = result[1][0] as number;
    } while (result[0][0] === Answer.MORE);
    ms = performance.now() - startMs;
    runner.end(session, 'SESSION_CLOSED');
    await runner.idle();
    if (result[0][0] === Answer.ERROR) {
      const cause = toError(result[1][0] as Failure);
      throw new SepalError('TASK_FAILED', `its sample failed: ${messageOf(cause)}`, { cause });
    }
  }
  return { cost, ms };
}
