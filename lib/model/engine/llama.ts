// libllama's functions and structures, as include/llama.h declares them.
import { base } from './ggml.js';
import { bind, koffi, openLibrary, type Pointer } from './library.js';

export type ModelPointer = Pointer<'model'>;
export type ContextPointer = Pointer<'llamaContext'>;

/** libllama needs it, and Windows finds it only if it is loaded already. */
export const registryLibrary = openLibrary(/^(lib)?ggml\..*(so|dylib|dll)$/);
export const library = openLibrary(/^(lib)?llama\..*(so|dylib|dll)$/);

export const llama = bind(library, 'llama_', {
  backend_init: ' > void',
  log_set: 'address data > void',

  model_free: 'model > void',
  model_n_layer: 'model > int',
  model_n_embd: 'model > int',
  model_n_swa: 'model > int',
  model_has_encoder: 'model > bool',
  model_has_decoder: 'model > bool',
  model_is_diffusion: 'model > bool',
  model_is_recurrent: 'model > bool',
  model_is_hybrid: 'model > bool',

  free: 'llamaContext > void',
  pooling_type: 'llamaContext > int',
  attach_threadpool: 'llamaContext pool pool > void',
  set_n_threads: 'llamaContext int int > void',
  get_logits_ith: 'llamaContext int > address',

  get_memory: 'llamaContext > memory?',
  memory_clear: 'memory bool > void',
  memory_seq_rm: 'memory int int int > bool',
  memory_seq_cp: 'memory int int int int > void',
  memory_seq_pos_min: 'memory int > int',
  memory_seq_pos_max: 'memory int > int',
  state_seq_get_size: 'llamaContext int > size_t',
  state_seq_get_data: 'llamaContext data size_t int > size_t',
  state_seq_set_data: 'llamaContext data size_t int > size_t',
});

// libllama logs from any thread, so its callback must be native. `ggml_version` ignores its arguments and does nothing.
if (!process.env.SEPAL_GGML_LOG) llama.log_set(base.symbol('ggml_version') as bigint, null);

/** Members of one type, in order. */
const all = <const Names extends string>(type: string, ...names: Names[]): Record<Names, string> =>
  Object.fromEntries(names.map((name) => [name, type])) as Record<Names, string>;

const MODEL_PARAMS = {
  ...all('void *', 'devices', 'tensor_buft_overrides'),
  ...all('int', 'n_gpu_layers', 'split_mode', 'load_mode', 'lazy_mode', 'main_gpu'),
  ...all('void *', 'tensor_split', 'progress_callback', 'progress_callback_user_data', 'kv_overrides'),
  ...all('bool', 'vocab_only', 'check_tensors', 'use_extra_bufts', 'no_host', 'no_alloc', 'load_mtp'),
};

const CONTEXT_PARAMS = {
  ...all('uint32', 'n_ctx', 'n_batch', 'n_ubatch', 'n_seq_max', 'n_rs_seq', 'n_outputs_max', 'n_outputs_max_per_seq'),
  ...all('int', 'n_threads', 'n_threads_batch'),
  ...all('int', 'ctx_type', 'rope_scaling_type', 'pooling_type', 'attention_type', 'flash_attn_type'),
  ...all('float', 'rope_freq_base', 'rope_freq_scale', 'yarn_ext_factor', 'yarn_attn_factor'),
  ...all('float', 'yarn_beta_fast', 'yarn_beta_slow'),
  yarn_orig_ctx: 'uint32',
  defrag_thold: 'float',
  ...all('void *', 'cb_eval', 'cb_eval_user_data'),
  ...all('int', 'type_k', 'type_v'),
  ...all('void *', 'abort_callback', 'abort_callback_data'),
  ...all('bool', 'embeddings', 'offload_kqv', 'no_perf', 'op_offload', 'swa_full', 'kv_unified'),
  samplers: 'void *',
  n_samplers: 'size_t',
  ctx_other: 'void *',
};

const BATCH = { n_tokens: 'int', ...all('void *', 'token', 'embd', 'pos', 'n_seq_id', 'seq_id', 'logits') };

type Members<Struct> = { [Name in keyof Struct]?: number | boolean | bigint | ArrayBufferView | null };

export type ModelParams = Members<typeof MODEL_PARAMS>;
export type ContextParams = Members<typeof CONTEXT_PARAMS>;

const [ModelStruct, ContextStruct] = [koffi.struct(MODEL_PARAMS), koffi.struct(CONTEXT_PARAMS)];
const modelDefaults = library.func('llama_model_default_params', ModelStruct, []) as () => ModelParams;
const contextDefaults = library.func('llama_context_default_params', ContextStruct, []) as () => ContextParams;
const OnTensor = koffi.pointer(koffi.proto('void', ['void *', 'void *']));
const initModel = library.func('llama_model_init_from_user', 'void *', ['void *', OnTensor, 'void *', ModelStruct]);
const initContext = library.func('llama_init_from_model', 'void *', ['void *', ContextStruct]);

/** Makes a model's tensors, tells `onTensor` of each, and leaves them unfilled. Null if libllama refuses. */
export const newModel = (
  header: Pointer<'gguf'>,
  params: ModelParams,
  onTensor: (tensor: Pointer<'tensor'>) => void,
): ModelPointer | null => initModel(header, onTensor, null, { ...modelDefaults(), ...params }) as ModelPointer | null;

export const newLlamaContext = (model: ModelPointer, params: ContextParams): ContextPointer | null =>
  initContext(model, { ...contextDefaults(), ...params }) as ContextPointer | null;

/** 0 on success, 1 if the cache is full, 2 if it was aborted, and below 0 on an error. */
export const decode = library.func('llama_decode', 'int', ['void *', koffi.struct(BATCH)]) as (
  context: ContextPointer,
  batch: Required<Members<typeof BATCH>>,
) => number;
