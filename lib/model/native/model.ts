import { deferred, type Deferred } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { Device } from './devices.js';
import { Engine } from './engine.js';
import type { EngineHandles } from './runner.js';
import { Weights } from './weights.js';

export { openDevice } from './choice.js';
export { checkFits } from './devices.js';

/** The owner of a model's native memory: its weights, and an Engine for each life of a thread that computes on them. */
export class NativeModel {
  readonly weights: Weights;
  readonly #device: Device;
  readonly #engines = new Map<EngineHandles, Engine>();
  #disposed: Deferred<void> | undefined;

  constructor(device: Device, weightTensors: number) {
    this.#device = device;
    this.weights = new Weights(device, weightTensors);
  }

  beforeStart(sizes: ConstructorParameters<typeof Engine>[1]): EngineHandles {
    if (this.#disposed) throw new SepalError('START_FAILED', 'The model has been disposed of');
    const engine = new Engine(this.#device, sizes);
    this.#engines.set(engine.handles, engine);
    return engine.handles;
  }

  async beforeTerminate(handles: EngineHandles): Promise<void> {
    await this.#engines.get(handles)?.stop();
  }

  afterExit(handles: EngineHandles): void {
    this.#engines.get(handles)?.free();
    this.#engines.delete(handles);
    this.#freeIfUnused();
  }

  /** Frees the weights once no thread can touch them. */
  dispose(): Promise<void> {
    this.#disposed ??= deferred();
    this.#freeIfUnused();
    return this.#disposed.promise;
  }

  #freeIfUnused(): void {
    if (!this.#disposed || this.#engines.size > 0) return;
    this.weights.free();
    this.#disposed.resolve();
  }
}
