// A process of its own, in which libllama sees a file first: an assertion there ends only this.
import { open } from 'node:fs/promises';
import { toSepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { MAX_RUN_TOKENS } from '../engine/context.js';
import '../engine/devices.js';
import { bufferOf, ggml } from '../engine/ggml.js';
import { gguf, parseStart, readKeys, readTensors, withHeader } from '../engine/header.js';
import { koffi } from '../engine/library.js';
import { decode, llama, newLlamaContext, newModel } from '../engine/llama.js';
import { NativeVocabulary, tokenize } from '../engine/vocabulary.js';
import { readStart } from '../text/fetch.js';
import { canFlash } from './rules.js';
import type { Gguf, Keys, Tensor } from './types.js';

export interface ParsedHeader {
  readonly keys: Keys;
  readonly tensors: readonly Tensor[];
  readonly bytes: number;
}

export interface Trial {
  readonly blocks: number;
  readonly hiddenSize: number;
  readonly isDecoder: boolean;
  /** In all blocks together: cached for one token, and kept for one sequence. */
  readonly kvValues: number;
  readonly stateBytes: number;
}

/** Enough that the two decimals of a size in libllama's log give it to the byte. */
const TRIAL_CELLS = 2 ** 16;
/** A larger allocation is fresh from the system, and so holds zeros without taking memory. */
const CLEARED_BYTES = 64 * MB;
const ERROR_LEVEL = 4;
const AWKWARD_TEXT = " It's  1234567\r\n\n\t\0 e\u0301 Ünï 漢字 한글 🦙 <|a|> \ufdd1\ufffd\u{10ffff} ";

let [log, errors] = ['', ''];
const Log = koffi.pointer(koffi.proto('void', ['int', 'str', 'void *']));
const onLog = (level: number, text: string): void => void (level === ERROR_LEVEL ? (errors += text) : (log += text));
llama.log_set(koffi.register(onLog, Log), null);

/** The first line has the cause, after the names of functions and stages. */
const refusal = (): Error => new Error(errors.split('\n')[0]!.replace(/^(\w+: |error loading model[ \w]*: )+/, ''));

const loggedBytes = (pattern: RegExp): number =>
  [...log.matchAll(pattern)].reduce((sum, [, size]) => sum + Number(size) * MB, 0);

const methods = {
  /** `path` has the file's first `haveBytes`. Undefined if the header goes on past them. */
  async header(path: string, haveBytes: number, file: string, fileBytes: number): Promise<ParsedHeader | undefined> {
    await using handle = await open(path);
    const { buffer, bytesRead } = await handle.read(Buffer.alloc(haveBytes), 0, haveBytes, 0);
    const header = parseStart(buffer.subarray(0, bytesRead), fileBytes);
    if (header === 'short' && haveBytes < fileBytes) return undefined;
    if (!header || header === 'short') throw refusal();
    const keys = readKeys(header, (key) => /^(tokenizer|general)\./.test(key));
    return { keys, tensors: readTensors(header, file), bytes: gguf.get_data_offset(header) };
  },

  /** Loads the vocabulary, which decodes every token, and encodes with it. Returns the number of tokens. */
  async vocabulary(path: string, headerBytes: number): Promise<number> {
    const table = NativeVocabulary.load(await readStart(path, headerBytes))?.table;
    if (!table) throw refusal();
    // SentencePiece throws when it lacks a byte's token. These are the bytes that UTF-8 can hold.
    for (let byte = 0; byte < 0xf5; byte++) if (byte >> 1 !== 0x60) tokenize(table.pointer, Uint8Array.of(byte));
    tokenize(table.pointer, Buffer.from(AWKWARD_TEXT));
    return table.offsets.length - 1;
  },

  /** Some of libllama's assertions come only as it computes. So this runs two tokens, on weights of zero. */
  compute(slice: Gguf): void {
    const buffers = new Set<ReturnType<typeof bufferOf>>();
    const params = { devices: new BigUint64Array(1) };
    const model = withHeader(slice, (header) => newModel(header, params, (each) => void buffers.add(bufferOf(each))));
    if (!model) return; // It may be for a larger machine than this one.
    for (const buffer of buffers) {
      if (ggml.backend_buffer_get_size(buffer) < CLEARED_BYTES) ggml.backend_buffer_clear(buffer, 0);
    }
    const context = newLlamaContext(model, {
      n_threads: 1,
      n_threads_batch: 1,
      n_ubatch: MAX_RUN_TOKENS,
      ...(!canFlash(slice.architecture) && { flash_attn_type: 0 }),
    });
    const unset = { embd: null, pos: null, n_seq_id: null, seq_id: null, logits: null };
    if (!context || decode(context, { ...unset, n_tokens: 2, token: new Int32Array(2) }) !== 0) throw refusal();
    llama.free(context);
    llama.model_free(model);
  },

  /** Builds the model and its graph, with no memory for weights or cache. */
  trial(slice: Gguf): Trial {
    const params = { no_alloc: true, devices: new BigUint64Array(1) };
    const model = withHeader(slice, (header) => newModel(header, params, () => {}));
    if (!model) throw refusal();
    const generates =
      llama.model_has_decoder(model) && !llama.model_has_encoder(model) && !llama.model_is_diffusion(model);
    const usual = { n_ctx: TRIAL_CELLS, n_ubatch: MAX_RUN_TOKENS, kv_unified: true };
    if (generates && canFlash(slice.architecture) && !newLlamaContext(model, usual)) throw refusal();
    // The sizes are those without flash attention, where every block gets room for the widest values.
    log = '';
    const context = generates ? newLlamaContext(model, { ...usual, flash_attn_type: 0 }) : null;
    if (generates && !context) throw refusal();
    // libllama tells these sizes only in its log.
    const kvBytes = loggedBytes(/^llama_kv_cache: size = *([\d.]+) MiB/gm);
    const stateBytes = loggedBytes(/^llama_(?:memory_recurrent|dsv4\w*):.* size = *([\d.]+) MiB/gm);
    return {
      blocks: llama.model_n_layer(model),
      hiddenSize: llama.model_n_embd(model),
      isDecoder: Boolean(context && llama.get_memory(context) && llama.pooling_type(context) === 0),
      kvValues: Math.round(kvBytes / TRIAL_CELLS / 2),
      stateBytes: Math.ceil(
        stateBytes + (llama.model_is_recurrent(model) || llama.model_is_hybrid(model) ? 0.005 * MB : 0),
      ),
    };
  },
};

export type InspectorMethods = typeof methods;

async function answer([method, ...args]: [keyof InspectorMethods, ...never[]]): Promise<void> {
  [log, errors] = ['', ''];
  try {
    process.send!({ value: await (methods[method] as (...args: never[]) => unknown)(...args) });
  } catch (error) {
    process.send!({ error: toSepalError(error, 'BAD_CHECKPOINT').message });
  }
}

process.on('message', (request) => void answer(request as Parameters<typeof answer>[0]));
process.send!({ value: 'ready' });
