// Reads a GGUF's headers, and finds out whether and how libllama can run it.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { SepalError, show } from '../../errors.js';
import { MB } from '../../limits.js';
import { broken, unsupported } from '../checkpoint/files.js';
import { sha256 } from '../hub/hashes.js';
import { fileBytes, fileHash, type Source, storeName } from '../hub/source.js';
import { fetchStart } from '../hub/spans.js';
import { storeOnce } from '../hub/store.js';
import { SAMPLING_RULES, type SamplingDefaults } from '../sampling.js';
import { hasTokenizer } from '../text/fetch.js';
import type { Checkpoint, FetchOptions, GgufConfig } from '../types.js';
import { findCuts } from './cuts.js';
import { Inspection, Refusal } from './inspection.js';
import type { ParsedHeader, Trial } from './inspector.js';
import { blocksSlice, headSlice, wholeModel } from './slice.js';
import { blockOf, F32_TYPE, type Gguf, type GgufFiles, isLoaded, type Keys, numberOf, totalBytes } from './types.js';

/** Raise it with any change to what is found here, or to libllama's version. */
const FINDINGS_KEY = 'findings-1.json';
const FIRST_READ_BYTES = MB / 16;
/** The largest vocabularies take about 16 MB, for 262,144 tokens. */
const MAX_HEADER_BYTES = 128 * MB;
const MAX_VOCAB_SIZE = 2 ** 22;
/** Running more than this on trial would take a good part of the inspector's time limit. */
const MAX_COMPUTED_BYTES = 8192 * MB;
/** Q8_1, Q8_K, I8, I16, I64 and F64. */
const NEVER_WEIGHTS = [9, 15, 24, 25, 27, 28];

const SAMPLING_KEYS = {
  temperature: 'temp',
  topP: 'top_p',
  topK: 'top_k',
  minP: 'min_p',
  repetitionPenalty: 'penalty_repeat',
} satisfies Record<keyof SamplingDefaults, string>;

/** Slow to find, so it is stored. Files are named by their numbers, since a copy may have other names. */
interface Findings {
  readonly gguf: GgufFiles;
  readonly trial: Trial;
}

export async function openGguf(name: string, source: Source, options: FetchOptions): Promise<Checkpoint> {
  const files = source.ggufFiles!;
  const hashes = [];
  for (const file of files) hashes.push(await fileHash(source, file, options));
  const identity = sha256(hashes.join());

  let found: Promise<string> | undefined;
  const find = (): Promise<string> => (found ??= inspect(source, options).then(JSON.stringify));
  async function* produce(): AsyncIterable<Uint8Array> {
    yield Buffer.from(await find());
  }
  const text = await storeOnce({ name: storeName(source), identity }, FINDINGS_KEY, produce, options.signal).then(
    (path) => readFile(path, 'utf8'),
    (error: SepalError) => (error.code === 'CACHE_FAILED' ? find() : Promise.reject(error)),
  );
  const named = (key: string, value: unknown): unknown => (key === 'file' ? files[Number(value)] : value);
  const { gguf, trial } = JSON.parse(text, named) as Findings;
  const samplingDefaults = readSamplingDefaults(join(source.folder, files[0]!), gguf.keys);
  return { name, ...source, identity, gguf, config: toConfig(gguf, trial), samplingDefaults };
}

async function inspect(source: Source, options: FetchOptions): Promise<Findings> {
  const files = source.ggufFiles!;
  const path = join(source.folder, files[0]!);
  await using inspection = await Inspection.start(options.signal);
  const parts: ParsedHeader[] = [];
  for (const index of files.keys()) parts.push(await readPart(inspection, source, index, options));
  const { keys, bytes } = parts[0]!;
  const architecture = keys['general.architecture']?.value;
  if (typeof architecture !== 'string') throw broken(path, 'names no architecture');
  const kind = keys['general.type']?.value ?? 'model';
  if (kind !== 'model' || architecture === 'clip') {
    throw unsupported(path, `holds ${show(kind === 'model' ? architecture : kind)}, which is not a language model`);
  }
  const count = keys['split.count']?.value || 1;
  if (count !== files.length)
    throw broken(path, `is one of ${show(count)} parts. Give the first, named X-00001-of-0000N.gguf`);

  const gguf = {
    architecture,
    keys,
    tensors: parts.flatMap((part) => part.tensors),
    header: { file: '0', offset: 0, bytes },
  };
  if (new Set(gguf.tensors.map(({ name }) => name)).size < gguf.tensors.length)
    throw broken(path, 'has a tensor twice');
  checkTypes(path, gguf);
  const shape = { blocks: 0, vocabSize: vocabSizeOf(gguf), contextTokens: numberOf(gguf, 'context_length') ?? 0 };
  if (!(shape.vocabSize > 0 && shape.vocabSize <= MAX_VOCAB_SIZE)) {
    throw broken(path, `needs a tensor "token_embd.weight" of 1 to ${MAX_VOCAB_SIZE} rows`);
  }
  const refused = (error: unknown): never => {
    if (!(error instanceof Refusal)) throw error;
    const refuse = /(unknown|unsupported) model architecture/.test(error.message) ? unsupported : broken;
    throw refuse(path, `is refused by llama.cpp: ${error.message}`);
  };
  const trial = await inspection.ask('trial', wholeModel(gguf, shape)).catch(refused);
  if (!trial.isDecoder)
    throw unsupported(path, `holds a model of type ${show(architecture)} that does not generate text token by token`);
  if (shape.contextTokens < 2) throw broken(path, `has a context of ${shape.contextTokens} tokens`);
  for (const slice of distinctParts(gguf, toConfig(gguf, trial))) {
    if (totalBytes(slice.tensors.filter(isLoaded)) <= MAX_COMPUTED_BYTES)
      await inspection.ask('compute', slice).catch(refused);
  }
  if (hasTokenizer(gguf)) await checkTokenizer(inspection, source, gguf, options);
  return { gguf, trial: await byLargestPart(inspection, gguf, { ...shape, blocks: trial.blocks }, trial) };
}

/** Parts may have more than their share of attending or recurrent blocks. A budget must hold for each. */
async function byLargestPart(
  inspection: Inspection,
  gguf: GgufFiles,
  shape: Pick<GgufConfig, 'blocks' | 'vocabSize' | 'contextTokens'>,
  whole: Trial,
): Promise<Trial> {
  const cuts = findCuts(gguf, shape)?.cuts ?? [];
  const parts = cuts.slice(1).map((end, index) => blocksSlice(gguf, { ...shape, cuts }, cuts[index]!, end));
  let { kvValues, stateBytes } = whole;
  for (const part of new Map(parts.map((each) => [JSON.stringify(each.keys), each])).values()) {
    const trial = await inspection.ask('trial', part);
    kvValues = Math.max(kvValues, (trial.kvValues * whole.blocks) / trial.blocks);
    stateBytes = Math.max(stateBytes, (trial.stateBytes * whole.blocks) / trial.blocks);
  }
  return { ...whole, kvValues, stateBytes };
}

async function checkTokenizer(
  inspection: Inspection,
  source: Source,
  { keys, header }: GgufFiles,
  options: FetchOptions,
): Promise<void> {
  const file = source.ggufFiles![0]!;
  const path = join(source.folder, file);
  const start = await fetchStart(source, file, header.bytes, options);
  const count = await inspection.ask('vocabulary', start, header.bytes).catch((error: unknown) => {
    if (!(error instanceof Refusal)) throw error;
    const refuse = /unknown (pre-)?tokenizer/.test(error.message) ? unsupported : broken;
    // All that C++ says of a failed lookup.
    const cause = /map::at/.test(error.message)
      ? 'it lacks a token that it needs, such as that of a byte'
      : error.message;
    throw refuse(path, `has a tokenizer that llama.cpp refuses: ${cause}`);
  });
  // libllama would silently take another token in its place.
  for (const key of ['tokenizer.ggml.bos_token_id', 'tokenizer.ggml.eos_token_id']) {
    const id = Number(keys[key]?.value);
    if (id >= count) throw broken(path, `has "${key}": ${id}, but its tokenizer has ${count} tokens`);
  }
}

/** Of the parts between two cuts, one for each different list of tensors and types. */
function distinctParts(gguf: GgufFiles, config: GgufConfig): Gguf[] {
  const { cuts } = config;
  if (config.givesLogits) return [wholeModel(gguf, config)];
  const parts = cuts.slice(1).map((end, index) => blocksSlice(gguf, config, cuts[index]!, end));
  return [...new Map(parts.map((part) => [part.tensors.map(({ name, type }) => name + type).join(), part])).values()];
}

/** Unlike a trial, this also covers the head, and a model of any size. */
function checkTypes(path: string, { tensors }: GgufFiles): void {
  const wrong = tensors.find(
    ({ name, type }) => NEVER_WEIGHTS.includes(type) || (name.endsWith('norm.weight') && type !== F32_TYPE),
  );
  if (wrong)
    throw broken(path, `has ${show(wrong.name)} in ggml's type ${wrong.type}, which llama.cpp cannot compute with`);
}

/** A header does not tell its length, so more of the file is fetched until it ends. */
async function readPart(
  inspection: Inspection,
  source: Source,
  index: number,
  options: FetchOptions,
): Promise<ParsedHeader> {
  const file = source.ggufFiles![index]!;
  const [path, size] = [join(source.folder, file), await fileBytes(source, file)];
  for (let bytes = FIRST_READ_BYTES; bytes <= MAX_HEADER_BYTES; bytes *= 2) {
    const start = await fetchStart(source, file, bytes, options);
    const header = await inspection
      .ask('header', start, Math.min(bytes, size), `${index}`, size)
      .catch((error: unknown) => {
        throw error instanceof Refusal ? broken(path, `has a truncated or damaged header: ${error.message}`) : error;
      });
    if (!header) continue;
    const end = header.tensors.reduce((most, { stored }) => Math.max(most, stored!.offset + stored!.bytes), 0);
    if (end > size) throw broken(path, `is truncated: it has ${size} of ${end} bytes`);
    return header;
  }
  throw broken(path, `has a header of over ${MAX_HEADER_BYTES / MB} MB`);
}

const vocabSizeOf = ({ tensors }: GgufFiles): number =>
  tensors.find(({ name }) => name === 'token_embd.weight')?.shape[1] ?? 0;

function toConfig(gguf: GgufFiles, trial: Trial): GgufConfig {
  const { architecture, tensors } = gguf;
  const { blocks, hiddenSize } = trial;
  const shape = { blocks, vocabSize: vocabSizeOf(gguf), contextTokens: numberOf(gguf, 'context_length')! };
  const split = findCuts(gguf, shape);
  const bytesByBlock = Array.from({ length: blocks }, () => 0);
  for (const tensor of tensors) if (blockOf(tensor)! < blocks) bytesByBlock[blockOf(tensor)!]! += tensor.bytes;
  return {
    format: 'gguf',
    architecture,
    ...shape,
    hiddenSize,
    endTokenIds: [],
    ...(split ?? { cuts: [0, blocks], refusedSizes: [] }),
    givesLogits: !split,
    stateBytes: Math.ceil(trial.stateBytes / blocks),
    blockBytes: split ? Math.max(...bytesByBlock) : Math.ceil(totalBytes(tensors) / blocks),
    headBytes: split ? totalBytes(headSlice(gguf, { ...shape, ...split }).tensors.filter(isLoaded)) : 0,
    // At least 1, so that a model without attention also counts its tokens against the budget.
    kvValues: Math.max(1, Math.ceil(trial.kvValues / blocks)),
    isExact: tensors.every(({ type }) => type === F32_TYPE),
  };
}

function readSamplingDefaults(path: string, keys: Keys): SamplingDefaults {
  const entries = Object.entries(SAMPLING_KEYS).flatMap(([name, suffix]) => {
    const key = `general.sampling.${suffix}`;
    const stored = keys[key]?.value;
    if (stored === undefined) return [];
    // As it was written, before it was rounded to f32.
    const value = typeof stored === 'number' ? Number(stored.toPrecision(7)) : NaN;
    const [expected, holds] = SAMPLING_RULES[name as keyof SamplingDefaults];
    if (!holds(value)) throw broken(path, `has "${key}": ${show(stored)}. It must be ${expected}`);
    return [[name, value]];
  });
  return Object.fromEntries(entries) as SamplingDefaults;
}
