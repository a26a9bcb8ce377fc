import { SepalError } from '../../errors.js';
import { MAX_SEQUENCES } from '../sizes.js';
import { base, Field, ggml, outOfMemory, type TensorPointer, Type } from './ggml.js';
import { koffi, type Pointer } from './library.js';
import { type ContextPointer, decode, llama, type ModelPointer, newLlamaContext } from './llama.js';

/** What a loaded slice takes and gives. */
export interface Part {
  /** Hidden states to hidden states, hidden states to logits, or token ids to logits. */
  readonly kind: 'blocks' | 'head' | 'whole';
  readonly blocks: number;
  readonly hiddenSize: number;
  readonly vocabSize: number;
  readonly isExact: boolean;
  readonly canFlash: boolean;
  /** The name of the tensor that the input replaces. By default it replaces the rows of the embedding table. */
  readonly entry?: string | undefined;
}

/** What a Life lends to its thread. */
export interface LifeHandles {
  readonly model: ModelPointer;
  readonly part: Part;
  readonly pool: Pointer<'pool'>;
  /** In shared memory: how many of the pool's threads to use now. */
  readonly threads: Int32Array;
  /** A ggml context, whose `no_alloc` the owner sets to stop a graph. */
  readonly stopFlag: Pointer<'context'>;
  /** The integers from 0. A batch names each token's sequence by a pointer to one. */
  readonly sequenceIds: bigint;
  /** In shared memory: the context that the thread has made and not freed, or zero. */
  readonly context: BigUint64Array;
  readonly guard: Int32Array;
}

/** The next tokens of one sequence. */
export interface Run {
  readonly id: number;
  readonly position: number;
  readonly hidden: Float32Array;
  /** Counted from the slice's first block. */
  readonly start: number;
  readonly end: number;
  /** For a whole model: how many of its last tokens get logits. It is 1 by default. */
  readonly logitRows?: number | undefined;
}

/** A run's rows in a call. It leaves out the input, which an idle context would otherwise keep. */
type PlacedRun = Omit<Run, 'hidden'> & { first: number; count: number };

/** In one call of `run`. */
export const MAX_RUN_TOKENS = 128;

const OnNode = koffi.pointer(koffi.proto('bool', ['void *', 'bool', 'void *']));
/** A block's output is named `l_out-N`. */
const OUTPUT_PREFIX = Buffer.from('l_ou').readUInt32LE();
const NAME = BigInt(Field.NAME);
const FLAGS = BigInt(Field.FLAGS);
const COMPUTE_FLAG = 16;
const FLASH_ATTENTION_OFF = 0;

/**
 * A computing thread's libllama context. libllama has no call that stops or starts between two blocks. But it offers
 * each node of its graph to a callback, which here reads or overwrites a block's output. The input goes in that way
 * too, over the embeddings of token 0: some models take `llama_batch.embd` for an image.
 */
export class Context implements Disposable {
  readonly isRecurrent: boolean;
  readonly #handles: LifeHandles;
  readonly #part: Part;
  readonly #callback: bigint | null;
  readonly #hidden: Float32Array;
  readonly #output: Float32Array;
  readonly #tokens = new Int32Array(MAX_RUN_TOKENS);
  readonly #positions = new Int32Array(MAX_RUN_TOKENS);
  readonly #ones = new Int32Array(MAX_RUN_TOKENS).fill(1);
  readonly #sequences = new BigUint64Array(MAX_RUN_TOKENS);
  readonly #wanted = new Int8Array(MAX_RUN_TOKENS).fill(1);
  /** Of the call that is running: its runs with their rows, the last block that one needs, and the rows that are done. */
  #runs: PlacedRun[] = [];
  #end = 0;
  #rows = 0;
  #doneRows = 0;
  #hasEntered = false;
  #logits: { address: unknown; values: Float32Array } | undefined;

  constructor(handles: LifeHandles) {
    const { model, part } = handles;
    this.#handles = handles;
    this.#part = part;
    this.isRecurrent = llama.model_is_recurrent(model) || llama.model_is_hybrid(model);
    this.#hidden = new Float32Array(MAX_RUN_TOKENS * part.hiddenSize);
    this.#output = new Float32Array(MAX_RUN_TOKENS * part.hiddenSize);
    const onNode = (tensor: TensorPointer, isAsking: boolean): boolean =>
      part.kind === 'head' ? this.#onHeadNode(tensor, isAsking) : this.#onBlockNode(tensor, isAsking);
    this.#callback = part.kind === 'whole' ? null : koffi.register(onNode, OnNode);
  }

  get pointer(): ContextPointer {
    return this.#handles.context[0] as ContextPointer;
  }

  get memory(): Pointer<'memory'> {
    return llama.get_memory(this.pointer)!;
  }

  /** Replaces the context with an empty one. If this throws, there is none. */
  resize(cells: number, sequences: number): void {
    const { model, pool, stopFlag, context: cell } = this.#handles;
    if (this.pointer) llama.free(this.pointer);
    cell[0] = 0n;
    const context = newLlamaContext(model, {
      n_ctx: Math.max(cells, MAX_SEQUENCES),
      n_batch: MAX_SEQUENCES,
      n_ubatch: MAX_RUN_TOKENS,
      n_seq_max: sequences,
      kv_unified: true,
      // Flash attention rounds keys and values to f16.
      ...(this.#part.isExact && { type_k: Type.F32, type_v: Type.F32, flash_attn_type: FLASH_ATTENTION_OFF }),
      ...(!this.#part.canFlash && { flash_attn_type: FLASH_ATTENTION_OFF }),
      // A head's skipped blocks must not be copied to a GPU.
      op_offload: this.#part.kind !== 'head',
      cb_eval: this.#callback,
      // It must be native. `ggml_get_no_alloc` has the right signature, which makes a ggml context a flag.
      abort_callback: base.symbol('ggml_get_no_alloc') as bigint,
      abort_callback_data: stopFlag,
    });
    if (!context) throw outOfMemory(`a KV cache of ${cells} tokens`);
    cell[0] = context;
    llama.attach_threadpool(context, pool, pool);
  }

  /**
   * Gives each run's output: a row for each of its tokens, or the logits of its last ones. They are valid until the next
   * call. A recurrent model's runs must be equally long, and in the order of their ids, or libllama reorders them.
   */
  run(runs: readonly Run[]): Float32Array[] {
    const { kind, hiddenSize } = this.#part;
    const rows = this.#layOut(runs);
    const threads = this.#handles.threads[0]!;
    llama.set_n_threads(this.pointer, threads, threads);
    const status = decode(this.pointer, {
      n_tokens: rows,
      token: this.#tokens,
      embd: null,
      pos: this.#positions,
      n_seq_id: this.#ones,
      seq_id: this.#sequences,
      logits: this.#wanted,
    });
    if (status === 2) throw new SepalError('PROCESSOR_DIED', "The model's thread is being stopped");
    if (status !== 0) throw new SepalError('TASK_FAILED', `libllama failed with status ${status}`);
    if (kind !== 'whole' && this.#doneRows !== rows) {
      throw new SepalError('TASK_FAILED', `libllama gave a block's output for ${this.#doneRows} of ${rows} tokens`);
    }
    return this.#runs.map(({ first, count, logitRows = 1 }) =>
      kind === 'blocks'
        ? this.#output.subarray(first * hiddenSize, (first + count) * hiddenSize)
        : this.#logitsAt(first + count - logitRows, logitRows),
    );
  }

  /** Only this thread can give the callback's slot back to koffi. The context itself is its Life's to free. */
  [Symbol.dispose](): void {
    if (this.#callback) koffi.unregister(this.#callback);
  }

  /** A new view of native memory counts as an allocation of its size, and soon brings on a collection. So one is kept. */
  #logitsAt(row: number, rows: number): Float32Array {
    const address = llama.get_logits_ith(this.pointer, row);
    const length = rows * this.#part.vocabSize;
    if (this.#logits?.address !== address || this.#logits.values.length !== length) {
      this.#logits = { address, values: new Float32Array(koffi.view(address, 4 * length)) };
    }
    return this.#logits.values;
  }

  /** Fills the batch's arrays, and returns its number of rows. */
  #layOut(runs: readonly Run[]): number {
    const { kind, hiddenSize } = this.#part;
    let rows = 0;
    this.#runs = runs.map(({ hidden, ...run }) => {
      const [first, count] = [rows, hidden.length / hiddenSize];
      this.#hidden.set(hidden, first * hiddenSize);
      for (; rows < first + count; rows++) {
        this.#positions[rows] = run.position + rows - first;
        this.#sequences[rows] = this.#handles.sequenceIds + BigInt(4 * run.id);
        if (kind !== 'whole') continue;
        this.#tokens[rows] = this.#hidden[rows * hiddenSize]!;
        // Only here may a token go without an output, since the last block then drops its row.
        this.#wanted[rows] = Number(rows >= first + count - (run.logitRows ?? 1));
      }
      return { ...run, first, count };
    });
    // Each recurrent block also moves the states of resting sequences, which a graph that ended early would lose.
    this.#end = this.isRecurrent ? this.#part.blocks : Math.max(...runs.map(({ end }) => end));
    this.#rows = rows;
    this.#doneRows = 0;
    this.#hasEntered = false;
    return rows;
  }

  /** The number of the block that follows, if this tensor is a block's output. Otherwise 0. */
  #boundaryAt(tensor: TensorPointer): number {
    // This runs for every node of every graph, so most leave before a string is made.
    if (koffi.decode.uint32(tensor + NAME) !== OUTPUT_PREFIX) return 0;
    return Number(/^l_out-(\d+)$/.exec(ggml.get_name(tensor))?.[1] ?? -1) + 1;
  }

  #isEntry(tensor: TensorPointer): boolean {
    if (this.#part.entry) return ggml.get_name(tensor) === this.#part.entry;
    if (ggml.op_desc(tensor) !== 'GET_ROWS') return false;
    return ggml.get_name(koffi.decode(tensor, Field.SOURCE, 'void *') as TensorPointer) === 'token_embd.weight';
  }

  /** When libllama asks, true means "call again once it is computed". On that call, false ends the graph. */
  #onBlockNode(tensor: TensorPointer, isAsking: boolean): boolean {
    if (!this.#hasEntered) {
      if (isAsking) return this.#doneRows < this.#rows && this.#isEntry(tensor);
      this.#copy(tensor, 'in', () => true);
      return (this.#hasEntered = true);
    }
    const boundary = this.#boundaryAt(tensor);
    if (isAsking) {
      const isWanted = ({ start, end }: PlacedRun): boolean => start === boundary || end === boundary;
      return boundary > 0 && (boundary === this.#end || this.#runs.some(isWanted));
    }
    // A run that starts late has been through the blocks before, and their result is overwritten.
    this.#copy(tensor, 'in', ({ start }) => start === boundary);
    const rows = this.#copy(tensor, 'out', ({ end }) => end === boundary);
    if (boundary < this.#end) return true;
    this.#doneRows += rows;
    return (this.#hasEntered = false);
  }

  /** Copies the chosen runs' rows, and returns how many the tensor has: libllama may cut a call into several graphs. */
  #copy(tensor: TensorPointer, way: 'in' | 'out', isChosen: (run: PlacedRun) => boolean): number {
    const { hiddenSize } = this.#part;
    const rows = ggml.nbytes(tensor) / 4 / hiddenSize;
    for (const { first, count } of this.#runs.filter(isChosen)) {
      const [from, to] = [Math.max(first, this.#doneRows), Math.min(first + count, this.#doneRows + rows)];
      if (from >= to) continue;
      const values = (way === 'in' ? this.#hidden : this.#output).subarray(from * hiddenSize, to * hiddenSize);
      const copy = way === 'in' ? ggml.backend_tensor_set : ggml.backend_tensor_get;
      copy(tensor, values, 4 * hiddenSize * (from - this.#doneRows), values.byteLength);
    }
    return rows;
  }

  /** Nothing is computed up to the last block's output, which is given. */
  #onHeadNode(tensor: TensorPointer, isAsking: boolean): boolean {
    if (this.#hasEntered) return false;
    if (isAsking) {
      koffi.encode(tensor, Field.FLAGS, 'uint32', koffi.decode.uint32(tensor + FLAGS) & ~COMPUTE_FLAG);
      return this.#boundaryAt(tensor) === this.#part.blocks;
    }
    this.#doneRows = this.#copy(tensor, 'in', () => true);
    return (this.#hasEntered = true);
  }
}
