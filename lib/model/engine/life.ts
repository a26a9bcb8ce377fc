import { watchFreeCpus } from '../free-cpus.js';
import { physicalCores } from '../machine.js';
import type { Threads } from '../options.js';
import { MAX_SEQUENCES } from '../sizes.js';
import type { LifeHandles, Part } from './context.js';
import { cpu } from './devices.js';
import { ggml, newContext } from './ggml.js';
import { Guard } from './guard.js';
import { koffi } from './library.js';
import { type ContextPointer, llama, type ModelPointer } from './llama.js';
import { returnFreedPages } from './pages.js';

/** Of `poll` in `struct ggml_threadpool_params`, after 512 flags and two ints. */
const POLL_OFFSET = 520;

/**
 * Everything native that one life of a computing thread uses. The thread that starts it owns this, so that all of
 * it can be freed however that life ends.
 */
export class Life {
  readonly handles: LifeHandles;
  readonly #guard = new Guard();
  readonly #unwatch: (() => void) | undefined;
  readonly #isBorrower: boolean;

  /** With a `lender` that the same thread computes on, it shares all but the context. Free it before the lender. */
  constructor(model: ModelPointer, part: Part, choice: Threads, lender?: LifeHandles) {
    const context = new BigUint64Array(new SharedArrayBuffer(8));
    this.#isBorrower = lender !== undefined;
    if (lender) {
      this.handles = { ...lender, model, part, context };
      return;
    }
    const most = choice === 'auto' ? physicalCores() : choice;
    const parameters = Buffer.alloc(1024);
    ggml.threadpool_params_init(parameters, most);
    parameters.writeUInt32LE(0, POLL_OFFSET); // Sleep between graphs.
    const threads = new Int32Array(new SharedArrayBuffer(4)).fill(most);
    if (choice === 'auto' && most > 1) this.#unwatch = watchFreeCpus((free) => void threads.fill(Math.min(most, free)));

    const stopFlag = newContext(1);
    ggml.set_no_alloc(stopFlag, false);
    const sequenceIds = koffi.alloc('int32', MAX_SEQUENCES) as bigint;
    for (let id = 0; id < MAX_SEQUENCES; id++) koffi.encode(sequenceIds, 4 * id, 'int32', id);
    const pool = cpu.newPool(parameters);
    this.handles = { model, part, pool, threads, stopFlag, sequenceIds, context, guard: this.#guard.cells };
  }

  /** Stops a graph on the CPU after its current operation. Once this resolves, the thread may be terminated. */
  stop(): Promise<void> {
    ggml.set_no_alloc(this.handles.stopFlag, true);
    return this.#guard.close();
  }

  /** Once, after the thread has exited. */
  free(): void {
    const { context, pool, stopFlag, sequenceIds } = this.handles;
    this.#unwatch?.();
    this.#guard.abandon();
    if (context[0]) llama.free(context[0] as ContextPointer);
    if (this.#isBorrower) return;
    cpu.freePool(pool);
    ggml.free(stopFlag);
    koffi.free(sequenceIds);
    returnFreedPages();
  }
}
