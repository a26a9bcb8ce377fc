// Writes a description from models.js as a GGUF file with seeded weights.
import { createHash } from 'node:crypto';
import { rmSync, writeFileSync } from 'node:fs';
import { encodeGguf } from './gguf.js';
import { c, modelParams, quietly, readShape, TYPES } from './native.js';

export const START_TOKEN = 256;
export const END_TOKEN = 257;

const CHAT_TEMPLATE =
  '{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>{% endfor %}' +
  '{% if add_generation_prompt %}<|start|>assistant\n{% endif %}';

const FILE_TYPES = { f32: 0, f16: 1, q8_0: 7 };
const TOKEN_TYPES = { normal: 1, control: 3, unused: 5 };

/** Tensors that real files keep in f32, whatever the type of the rest. */
const ALWAYS_F32 = /norm|ffn_gate_inp|conv|position_embd|time_mix_(?!key|value|rec|gate|out)|lerp|altup|laurel|_ape/;

const range = (length) => Array.from({ length }, (_, index) => index);

/** A byte's id is its value. The two control tokens follow, and then unused ones up to `size`. */
function tokenizerKeys(size) {
  let spare = 256;
  const printable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  const bytes = range(256).map((byte) => String.fromCodePoint(printable(byte) ? byte : spare++));
  const known = [...bytes, '<|start|>', '<|end|>'];
  const typeOf = (id) => TOKEN_TYPES[id < START_TOKEN ? 'normal' : id <= END_TOKEN ? 'control' : 'unused'];
  return {
    'tokenizer.ggml.model': 'gpt2',
    'tokenizer.ggml.pre': 'gpt-2',
    'tokenizer.ggml.tokens': range(size).map((id) => known[id] ?? `[PAD${id}]`),
    'tokenizer.ggml.token_type': range(size).map(typeOf),
    'tokenizer.ggml.merges': [],
    'tokenizer.ggml.bos_token_id': START_TOKEN,
    'tokenizer.ggml.eos_token_id': END_TOKEN,
    'tokenizer.ggml.add_bos_token': false,
    'tokenizer.chat_template': CHAT_TEMPLATE,
  };
}

/** Gives the architecture's keys their prefix, expands per-block functions, and drops what is undefined. */
function resolveKeys(architecture, keys, blocks) {
  const entries = Object.entries({ 'general.architecture': architecture, block_count: blocks, ...keys })
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => [
      /^(general|tokenizer|split|xielu)\./.test(key) || key.startsWith(`${architecture}.`)
        ? key
        : `${architecture}.${key}`,
      typeof value === 'function' ? range(blocks).map((block) => value(block)) : value,
    ]);
  return Object.fromEntries(entries);
}

/** The full names of a model's optional tensors. libllama ignores those that a block cannot have. */
function optionalNames({ blocks, tensors }) {
  const names = tensors.flatMap((entry) => {
    const [name, present = () => true] = [entry].flat();
    const full = /\.(bias|scale)$|^exp_probs_b$|^ssm_a$/.test(name) ? name : `${name}.weight`;
    if (/^(output|rope_|token_embd|position_embd)/.test(name)) return [full];
    return range(blocks).flatMap((block) => (present(block) ? [`blk.${block}.${full}`] : []));
  });
  return [...new Set(names)];
}

/** Has libllama build a model from a header alone, and returns its tensors as a map from name to shape. */
function buildShapes(scratch, metadata, names) {
  const shapes = new Map();
  const record = (tensor) => {
    const shape = readShape(tensor);
    while (shape.length > 1 && shape.at(-1) === 1) shape.pop();
    shapes.set(c.ggml_get_name(tensor), shape);
  };
  const stubs = names.map((name) => ({ name, shape: [1], type: TYPES.f32, data: Buffer.alloc(4) }));
  writeFileSync(scratch, encodeGguf(metadata, stubs));
  quietly((need) => {
    const header = c.gguf_init_from_file(scratch, { no_alloc: true, ctx: null });
    rmSync(scratch);
    need(header, 'The header is unreadable');
    const loaded = c.llama_model_init_from_user(header, record, null, modelParams());
    if (loaded) c.llama_model_free(loaded);
    c.gguf_free(header);
    need(loaded, 'The description is refused');
  });
  return shapes;
}

/** The required tensors, and those optional ones that the model names and its architecture has. */
function findShapes(scratch, model) {
  const keys = { ...model.keys, nextn_predict_layers: undefined, vocab_size: model.vocabulary };
  const metadata = resolveKeys(model.architecture, { ...keys, 'tokenizer.ggml.model': 'none' }, model.blocks);
  const names = optionalNames(model);
  // The header must list as many tensors as libllama creates, under any names. Its refusal says how many.
  for (let attempt = 0; ; attempt++) {
    try {
      return buildShapes(scratch, metadata, names);
    } catch (error) {
      const missing = Number(/expected \d+, got (\d+)/.exec(error.message)?.[1]) - names.length;
      if (attempt > 0 || !(missing > 0)) throw error;
      names.push(...range(missing).map((index) => `filler.${index}`));
    }
  }
}

/** A block that predicts further tokens is like the last one, with a projection and norms of its own. */
function addPredictionBlocks(shapes, { architecture, blocks }, count) {
  const [width] = shapes.get('token_embd.weight');
  // EXAONE's is dense, as its first block is.
  const like = `blk.${architecture === 'exaone-moe' ? 0 : blocks - 1}.`;
  const own = [...shapes].flatMap(([name, shape]) => (name.startsWith(like) ? [[name.slice(like.length), shape]] : []));
  own.push(['nextn.eh_proj.weight', [2 * width, width]]);
  for (const norm of ['enorm', 'hnorm', 'shared_head_norm']) own.push([`nextn.${norm}.weight`, [width]]);
  if (architecture === 'bailingmoe2') own.push(['layer_output_norm.weight', [width]]);
  for (const extra of range(count)) {
    for (const [name, shape] of own) shapes.set(`blk.${blocks + extra}.${name}`, shape);
  }
}

/** The mean and the standard deviation of a tensor's values. */
function distribution(name, shape) {
  if (name.startsWith('rope_')) return name.includes('short') ? [1.3, 0.15] : [3, 1];
  if (/\.ssm_a(\.weight)?$/.test(name)) return [-0.3, 0.15];
  if (/ssm_dt\.bias|time_mix_(decay|w0)\.weight/.test(name)) return [-1.5, 0.5];
  if (name.includes('lerp')) return [0.5, 0.2];
  if (name.includes('attn_sinks')) return [1, 1];
  if (/\.bias$|exp_probs_b/.test(name)) return [0, 0.1];
  if (/norm|scale|\.ssm_d$|_ln\.|gain/.test(name)) return [1, 0.1];
  if (shape.length === 1 && !name.includes('gate_inp')) return [0, 0.3];
  const sharpness = /attn_(q|k|q_b)\.weight/.test(name) ? 1.4 : 1;
  return [0, sharpness / Math.sqrt(shape[0])];
}

/** Uniform values from a xorshift generator that depends only on the seed and the tensor's name. */
function seededValues(name, shape, seed, gains) {
  const gain = gains[name.replace(/^blk\.\d+\.|\.weight$/g, '')] ?? 1;
  const [mean, deviation] = distribution(name, shape).map((figure) => figure * gain);
  const values = new Float32Array(shape.reduce((product, size) => product * size));
  const step = (deviation * Math.sqrt(3)) / 2 ** 31;
  let state = createHash('sha256').update(`${seed} ${name}`).digest().readInt32LE() | 1;
  for (let index = 0; index < values.length; index++) {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    values[index] = mean + state * step;
  }
  return values;
}

function makeTensor(name, shape, wanted, values) {
  if (wanted === 'f32' || shape.length === 1 || !name.endsWith('.weight') || ALWAYS_F32.test(name)) {
    return { name, shape, type: TYPES.f32, data: Buffer.from(values.buffer) };
  }
  const type = TYPES[shape[0] % 32 === 0 ? wanted : 'f16'];
  const rows = values.length / shape[0];
  const data = Buffer.alloc(Number(c.ggml_row_size(type, shape[0])) * rows);
  c.ggml_quantize_chunk(type, values, data, 0, rows, shape[0], null);
  return { name, shape, type, data };
}

function writeParts(path, keys, tensors, parts) {
  const digits = (number) => String(number).padStart(5, '0');
  const boundary = (part) => Math.ceil((tensors.length * part) / parts);
  return range(parts).map((part) => {
    const file = `${path.replace(/\.gguf$/, '')}-${digits(part + 1)}-of-${digits(parts)}.gguf`;
    const split = {
      'split.no': { kind: 'u16', value: part },
      'split.count': { kind: 'u16', value: parts },
      'split.tensors.count': { kind: 'i32', value: tensors.length },
    };
    const own = tensors.slice(boundary(part), boundary(part + 1));
    writeFileSync(file, encodeGguf(part === 0 ? { ...keys, ...split } : split, own));
    return file;
  });
}

/**
 * Writes `model` to `path`, and returns the paths written: with several `parts`, `X.gguf` becomes
 * `X-00001-of-00003.gguf` and so on. `type` is f32, f16 or q8_0.
 *
 * `keys` overrides or adds keys, and `undefined` removes one. They change only the header, so they can make a file
 * wrong on purpose. For other shapes, change the keys of `model`.
 */
export function writeModel(path, model, { type = 'f32', seed = 1, parts = 1, keys = {} } = {}) {
  if (!(type in FILE_TYPES)) throw new Error(`Cannot write weights in ${type}`);
  const predicting = model.keys.nextn_predict_layers ?? 0;
  const shapes = findShapes(`${path}.header`, model);
  addPredictionBlocks(shapes, model, predicting);
  for (const [name, shape] of Object.entries(model.shapes ?? {})) shapes.set(name, shape);
  const tensors = [...shapes].map(([name, shape]) =>
    makeTensor(name, shape, type, seededValues(name, shape, seed, model.gains)),
  );
  const all = {
    // libllama expects certain tokens of a model whose name contains, for example, `phi3`.
    'general.name': 'Seeded',
    'general.file_type': FILE_TYPES[type],
    ...model.keys,
    ...tokenizerKeys(model.vocabulary),
    ...keys,
  };
  const metadata = resolveKeys(model.architecture, all, model.blocks + predicting);
  if (parts > 1) return writeParts(path, metadata, tensors, parts);
  writeFileSync(path, encodeGguf(metadata, tensors));
  return [path];
}
