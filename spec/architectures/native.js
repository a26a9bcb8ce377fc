// The calls into libllama that these specs need. Nothing comes from lib/, so a mistake there cannot hide itself.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import koffi from 'koffi';

const PLATFORMS = { 'darwin-arm64': 'mac-arm64-metal', 'darwin-x64': 'mac-x64', 'win32-x64': 'win-x64' };
const host = `${process.platform}-${process.arch}`;
const { binsDir } = (await import(`@node-llama-cpp/${PLATFORMS[host] ?? host}`)).getBinsDir();
const folder = join(binsDir, readdirSync(binsDir)[0]);

function open(name) {
  const pattern = new RegExp(`^(lib)?${name}\\.(v[\\d.]+)?(so|dylib|dll)$`);
  const file = readdirSync(folder).find((entry) => pattern.test(entry));
  return koffi.load(join(folder, file));
}

// The structs have no names, since koffi shares names with whatever else the thread has loaded.
const fields = (type, names) => Object.fromEntries(names.split(' ').map((name) => [name, type]));
const POINTER = 'void *';

const ModelParams = koffi.struct({
  ...fields(POINTER, 'devices tensor_buft_overrides'),
  ...fields('int', 'n_gpu_layers split_mode load_mode lazy_mode main_gpu'),
  ...fields(POINTER, 'tensor_split progress_callback progress_callback_user_data kv_overrides'),
  ...fields('bool', 'vocab_only check_tensors use_extra_bufts no_host no_alloc load_mtp'),
});
const ContextParams = koffi.struct({
  ...fields('uint32', 'n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_outputs_max n_outputs_max_per_seq'),
  ...fields('int', 'n_threads n_threads_batch ctx_type rope_scaling_type pooling_type attention_type flash_attn_type'),
  ...fields('float', 'rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow'),
  yarn_orig_ctx: 'uint32',
  defrag_thold: 'float',
  ...fields(POINTER, 'cb_eval cb_eval_user_data'),
  ...fields('int', 'type_k type_v'),
  ...fields(POINTER, 'abort_callback abort_callback_data'),
  ...fields('bool', 'embeddings offload_kqv no_perf op_offload swa_full kv_unified'),
  samplers: POINTER,
  n_samplers: 'size_t',
  ctx_other: POINTER,
});
const Batch = koffi.struct({ n_tokens: 'int', ...fields(POINTER, 'token embd pos n_seq_id seq_id logits') });
const GgufParams = koffi.struct({ no_alloc: 'bool', ctx: POINTER });
const TensorStart = koffi.struct({ type: 'int', buffer: POINTER, ne: koffi.array('int64', 4, 'Array') });
const OnTensor = koffi.pointer(koffi.proto('void', [POINTER, POINTER]));
const OnLog = koffi.pointer(koffi.proto('void', ['int', 'str', POINTER]));

function bind(library, table) {
  const bound = Object.entries(table).map(([name, [result, ...args]]) => [name, library.func(name, result, args)]);
  return Object.fromEntries(bound);
}

export const c = {
  ...bind(open('ggml-base'), {
    ggml_get_name: ['str', POINTER],
    ggml_row_size: ['size_t', 'int', 'int64'],
    ggml_quantize_chunk: ['size_t', 'int', POINTER, POINTER, 'int64', 'int64', 'int64', POINTER],
    gguf_init_from_file: [POINTER, 'str', GgufParams],
    gguf_free: ['void', POINTER],
  }),
  ...bind(open('ggml'), {
    ggml_backend_reg_by_name: [POINTER, 'str'],
    ggml_backend_load_all_from_path: ['void', 'str'],
  }),
  ...bind(open('llama'), {
    llama_log_get: ['void', POINTER, POINTER],
    llama_log_set: ['void', POINTER, POINTER],
    llama_model_default_params: [ModelParams],
    llama_model_init_from_user: [POINTER, POINTER, OnTensor, POINTER, ModelParams],
    llama_model_load_from_file: [POINTER, 'str', ModelParams],
    llama_model_free: ['void', POINTER],
    llama_model_get_vocab: [POINTER, POINTER],
    llama_vocab_n_tokens: ['int', POINTER],
    llama_tokenize: ['int', POINTER, POINTER, 'int', POINTER, 'int', 'bool', 'bool'],
    llama_context_default_params: [ContextParams],
    llama_init_from_model: [POINTER, POINTER, ContextParams],
    llama_free: ['void', POINTER],
    llama_decode: ['int', POINTER, Batch],
    llama_get_logits_ith: [POINTER, POINTER, 'int'],
  }),
};

export const TYPES = { f32: 0, f16: 1, q8_0: 8 };

const NO_DEVICES = new BigUint64Array(1);
const ERROR_LEVEL = 4;

/** Parameters that keep a model on the CPU. */
export const modelParams = (extra) => ({ ...c.llama_model_default_params(), devices: NO_DEVICES, ...extra });

export const readFloats = (pointer, count) => koffi.decode(pointer, koffi.array('float', count, 'Typed'));

export const readShape = (tensor) => koffi.decode(tensor, TensorStart).ne.map(Number);

/**
 * Runs `work(need, lines)` with libllama's log silenced, and then puts the process's logger back.
 * `need(value, message)` returns the value, or throws with the errors that were logged. `lines` gets the log.
 */
export function quietly(work) {
  const previous = [new BigUint64Array(1), new BigUint64Array(1)];
  const lines = [];
  let errors = '';
  const logger = koffi.register((level, text) => {
    lines.push(text);
    if (level === ERROR_LEVEL) errors += text;
  }, OnLog);
  c.llama_log_get(...previous);
  c.llama_log_set(logger, null);
  try {
    if (!c.ggml_backend_reg_by_name('CPU')) c.ggml_backend_load_all_from_path(folder);
    return work((value, message) => {
      if (!value) throw new Error(`${message}: ${errors.trim()}`);
      return value;
    }, lines);
  } finally {
    c.llama_log_set(...previous.map(([address]) => address || null));
    koffi.unregister(logger);
  }
}
