import { deferred, type Deferred } from '../../async.js';
import { messageOf, SepalError, show } from '../../errors.js';
import { broken } from '../checkpoint/files.js';
import type { Load } from '../checkpoint/parts.js';
import { type Gguf, isLoaded, type Tensor } from '../gguf/types.js';
import { fetchSpans } from '../hub/spans.js';
import { type DeviceInfo, fetchOptions, type LoadOptions, type Threads } from '../options.js';
import { openDevice } from './choice.js';
import { Context, type LifeHandles, type Part } from './context.js';
import { checkFits, cpuOnly, type Device } from './devices.js';
import { Filler } from './fill.js';
import { Field, ggml, outOfMemory, readShape, type TensorPointer } from './ggml.js';
import { withHeader } from './header.js';
import { Life } from './life.js';
import { llama, type ModelPointer, newModel } from './llama.js';
import { returnFreedPages } from './pages.js';
import { withRepacking } from './repack.js';

const sizes = (shape: readonly number[]): number[] => shape.filter((size) => size !== 1);

/** The owner of a slice's native memory: its weights, and a Life for each life of a thread that computes on them. */
export class NativeModel {
  readonly device: DeviceInfo;
  readonly #part: Part;
  readonly #lives = new Map<LifeHandles, Life>();
  #model: ModelPointer | null = null;
  #disposed: Deferred<void> | undefined;

  /** Fetches and loads. With the device `auto`, what a GPU cannot run goes to the CPU. */
  static async load(load: Load, options: LoadOptions): Promise<NativeModel> {
    const device = await openDevice(options.device);
    try {
      return await NativeModel.#loadOn(device, load, options);
    } catch (error) {
      const isDevice = ['OUT_OF_MEMORY', 'ENGINE_UNAVAILABLE', 'TASK_FAILED'].includes((error as SepalError).code);
      if (device.info.kind === 'cpu' || options.device === 'gpu' || !isDevice) throw error;
      return NativeModel.#loadOn(cpuOnly(messageOf(error)), load, options);
    }
  }

  static async #loadOn(device: Device, load: Load, options: LoadOptions): Promise<NativeModel> {
    const { checkpoint, part, bytes } = load;
    const isGpu = device.info.kind === 'gpu';
    checkFits(device, load.what, bytes, load.advice);
    const slice = await load.locate(options);
    const native = new NativeModel(device.info, part);
    try {
      const targets = native.#create(device, load, slice);
      const stored = slice.tensors.filter((tensor) => tensor.stored);
      const spans = stored.map((tensor) => tensor.stored!);
      const places = await fetchSpans(checkpoint, spans, { ...fetchOptions(options, bytes), whole: load.isWhole });
      const placeOf = new Map(stored.map((tensor, index) => [tensor, places[index]]));
      using filler = new Filler(checkpoint, isGpu, options.signal);
      for (const [target, tensor] of targets) {
        // What a head skips is never touched, and so takes no memory.
        if (isLoaded(tensor) || part.kind !== 'head') await filler.fill(target, tensor, placeOf.get(tensor));
      }
      if (isGpu) native.#tryOut();
      return native;
    } catch (error) {
      await native.dispose();
      throw error;
    }
  }

  private constructor(device: DeviceInfo, part: Part) {
    this.device = device;
    this.#part = part;
  }

  beforeStart(threads: Threads, lender?: LifeHandles): LifeHandles {
    if (this.#disposed) throw new SepalError('START_FAILED', 'The model has been disposed of');
    const life = new Life(this.#model!, this.#part, threads, lender);
    this.#lives.set(life.handles, life);
    return life.handles;
  }

  async beforeTerminate(handles: LifeHandles): Promise<void> {
    await this.#lives.get(handles)?.stop();
  }

  afterExit(handles: LifeHandles): void {
    this.#lives.get(handles)?.free();
    this.#lives.delete(handles);
    this.#freeIfUnused();
  }

  /** Frees the weights once no thread can touch them. */
  dispose(): Promise<void> {
    this.#disposed ??= deferred();
    this.#freeIfUnused();
    return this.#disposed.promise;
  }

  /** Has libllama make the tensors, and pairs each with its description. */
  #create({ gpus, info }: Device, { checkpoint, part }: Load, slice: Gguf): [TensorPointer, Tensor][] {
    const targets: TensorPointer[] = [];
    const params = {
      devices: BigUint64Array.from([...gpus, 0n]),
      // The first layer that goes to a GPU is the head.
      ...(part.kind === 'head' && { n_gpu_layers: 1, no_host: true }),
    };
    this.#model = withRepacking(gpus.length > 0 ? [] : slice.tensors, (tensor_buft_overrides) =>
      withHeader(slice, (header) =>
        newModel(header, { ...params, tensor_buft_overrides }, (each) => void targets.push(each)),
      ),
    );
    // A trial without memory has passed, or Sepal wrote the keys itself.
    if (!this.#model) throw outOfMemory(`the tensors that the header of ${checkpoint.name} calls for, on ${info.name}`);
    const byName = new Map(slice.tensors.map((tensor) => [tensor.name, tensor]));
    return targets.map((target) => {
      const tensor = byName.get(ggml.get_name(target));
      if (!tensor) throw broken(checkpoint.name, `has no tensor ${show(ggml.get_name(target))}`);
      const shape = sizes(readShape(target + BigInt(Field.SHAPE)));
      // Some architectures take this one matrix as a stack of several.
      const fits = tensor.name.includes('attn_output_a')
        ? ggml.nbytes(target) === tensor.bytes
        : shape.join() === sizes(tensor.shape).join();
      if (fits || !isLoaded(tensor)) return [target, tensor];
      const has = `has ${show(tensor.stored?.name)} of shape ${show(sizes(tensor.shape))}`;
      throw broken(checkpoint.name, `${has}, where its header calls for ${show(shape)}`);
    });
  }

  /** One token, so that a GPU's failure shows now and not in a session. */
  #tryOut(): void {
    const handles = this.beforeStart(1);
    try {
      using context = new Context(handles);
      context.resize(1, 1);
      const hidden = Float32Array.from({ length: this.#part.hiddenSize }, (_, i) => Math.sin(i));
      const [output] = context.run([{ id: 0, position: 0, hidden, start: 0, end: this.#part.blocks }]);
      if (output!.some(Number.isNaN))
        throw new SepalError('ENGINE_UNAVAILABLE', `${this.device.description} gives NaN for this model`);
    } finally {
      this.afterExit(handles);
    }
  }

  #freeIfUnused(): void {
    if (!this.#disposed || this.#lives.size > 0) return;
    if (this.#model) llama.model_free(this.#model);
    this.#model = null;
    returnFreedPages();
    this.#disposed.resolve();
  }
}
