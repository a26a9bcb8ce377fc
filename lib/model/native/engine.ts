import { watchFreeCpus } from '../free-cpus.js';
import { physicalCores } from '../machine.js';
import type { Threads } from '../options.js';
import { cpu, type Device } from './devices.js';
import { base, type Context, ggml, newContext, outOfMemory } from './ggml.js';
import { Guard } from './guard.js';
import { returnFreedPages } from './pages.js';
import type { EngineHandles } from './runner.js';

/** Of `poll` in `struct ggml_threadpool_params`, after 512 flags and two ints. */
const POLL_OFFSET = 520;

/**
 * Everything native that one life of a computing thread uses. The thread that starts it owns this, so that all of
 * it can be freed however that life ends.
 */
export class Engine {
  readonly handles: EngineHandles;
  readonly #guard = new Guard();
  readonly #releases: (() => void)[] = [];
  #stopFlag: Context | undefined;

  /** `tensors` is the most that a graph has; `buffers`, the most that the thread holds at once. */
  constructor(device: Device, { threads, tensors, buffers }: { threads: Threads; tensors: number; buffers: number }) {
    const backend = ggml.backend_dev_init(device.handle, null);
    if (!backend) throw outOfMemory(`a back end on ${device.info.name}`);
    this.handles = {
      backend,
      memory: device.memory,
      gpu: device.info.kind === 'gpu' ? device.handle : undefined,
      context: newContext(tensors),
      allocator: ggml.gallocr_new(device.memory),
      buffers: new BigUint64Array(new SharedArrayBuffer(8 * buffers)),
      guard: this.#guard.cells,
    };
    if (device.info.kind === 'cpu') this.#attachThreads(threads);
  }

  /** Stops a graph after its current operation. Once this resolves, the thread may be terminated. */
  stop(): Promise<void> {
    if (this.#stopFlag) ggml.set_no_alloc(this.#stopFlag, true);
    return this.#guard.close();
  }

  /** Once, after the thread has exited. */
  free(): void {
    const { backend, context, allocator, buffers } = this.handles;
    this.#stopFlag = undefined;
    this.#guard.release();
    for (const buffer of buffers) if (buffer) ggml.backend_buffer_free(buffer as never);
    ggml.gallocr_free(allocator);
    ggml.free(context);
    ggml.backend_free(backend);
    for (const release of this.#releases) release();
    returnFreedPages();
  }

  #attachThreads(choice: Threads): void {
    const threads = choice === 'auto' ? physicalCores() : choice;
    const { backend } = this.handles;
    const parameters = Buffer.alloc(1024);
    ggml.threadpool_params_init(parameters, threads);
    parameters.writeUInt32LE(0, POLL_OFFSET); // Sleep between graphs.
    const pool = cpu.newPool(parameters);
    cpu.setThreads(backend, threads);
    cpu.setPool(backend, pool);
    // This stores one integer, which a graph reads as it starts, so it is safe while the other thread computes.
    const follow = (free: number): void => cpu.setThreads(backend, Math.min(threads, free));
    if (choice === 'auto' && threads > 1) this.#releases.push(watchFreeCpus(follow));

    // The abort callback must be native. `ggml_get_no_alloc` has its signature, which makes a context a flag.
    const stopFlag = (this.#stopFlag = newContext(1));
    ggml.set_no_alloc(stopFlag, false);
    cpu.setAbortCallback(backend, base.symbol('ggml_get_no_alloc') as bigint, stopFlag);
    this.#releases.push(
      () => cpu.freePool(pool),
      () => ggml.free(stopFlag),
    );
  }
}
