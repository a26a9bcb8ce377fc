// What is loaded of a checkpoint, in either format, for a range of blocks and for the head.
import type { Part } from '../engine/context.js';
import { canFlash, splitRule } from '../gguf/rules.js';
import { blocksSlice, headSlice, wholeModel } from '../gguf/slice.js';
import { type Gguf, isLoaded, type StoredTensor, totalBytes } from '../gguf/types.js';
import type { Range } from '../ranges.js';
import { blockBytes, headBytes, isExact } from '../sizes.js';
import { type Checkpoint, DEFAULT_WEIGHTS, type FetchOptions, type WeightType } from '../types.js';
import { convertedModel } from './convert.js';
import { locateBlocks, locateHead } from './tensors.js';

export interface Load {
  readonly checkpoint: Checkpoint;
  readonly part: Part;
  /** In memory. */
  readonly bytes: number;
  /** Its files are needed whole. */
  readonly isWhole: boolean;
  /** For the message that it does not fit. */
  readonly what: string;
  readonly advice: string;
  /** Says where each tensor is stored, which may take a download of headers. */
  locate(options: FetchOptions): Promise<Gguf>;
}

const withPlaces = (model: Gguf, found: Map<string, StoredTensor>): Gguf => ({
  ...model,
  tensors: model.tensors.map((tensor) => ({ ...tensor, stored: found.get(tensor.name) })),
});

/** `find` gives where the tensors of a safetensors checkpoint are, by their names in GGUF. */
async function locate(
  { gguf, config }: Checkpoint,
  weights: WeightType,
  find: () => Promise<Map<string, StoredTensor>>,
): Promise<Gguf> {
  if (config.format === 'gguf') return gguf!;
  return withPlaces(convertedModel(config, weights), await find());
}

function partOf({ config }: Checkpoint, kind: Part['kind'], blocks: number, weights: WeightType): Part {
  return {
    kind,
    blocks,
    hiddenSize: config.hiddenSize,
    vocabSize: config.vocabSize,
    isExact: isExact(config, weights),
    canFlash: canFlash(config.architecture),
  };
}

export function describeBlocks(checkpoint: Checkpoint, { start, end }: Range, weights = DEFAULT_WEIGHTS): Load {
  const { name, config, gguf } = checkpoint;
  const slice = (model: Gguf): Gguf =>
    config.givesLogits ? wholeModel(model, config) : blocksSlice(model, config, start, end);
  return {
    checkpoint,
    part: {
      ...partOf(checkpoint, config.givesLogits ? 'whole' : 'blocks', end - start, weights),
      entry: gguf && start > 0 ? splitRule(gguf)?.entry : undefined,
    },
    bytes: gguf ? totalBytes(slice(gguf).tensors.filter(isLoaded)) : (end - start) * blockBytes(config, weights),
    isWhole: end - start === config.blocks,
    what: `Blocks ${start}:${end} of ${name}${gguf ? '' : ` in ${weights}`}`,
    advice: 'Serve fewer blocks, or use a smaller weight type',
    locate: async (options) =>
      slice(await locate(checkpoint, weights, () => locateBlocks(checkpoint, start, end, options))),
  };
}

/** All of a model with its table of embeddings, which for safetensors gets the output matrix's type. */
function wholeOf({ gguf, config }: Checkpoint, weights: WeightType): Gguf {
  if (config.format === 'gguf') return wholeModel(gguf!, config);
  const model = convertedModel(config, weights);
  const output = model.tensors.find(({ name }) => name === 'output.weight')!;
  const tensors = model.tensors.map((each) =>
    each.name === 'token_embd.weight' ? { ...output, name: each.name } : each,
  );
  return wholeModel({ ...model, tensors }, config);
}

export const wholeBytes = (checkpoint: Checkpoint, weights = DEFAULT_WEIGHTS): number =>
  totalBytes(wholeOf(checkpoint, weights).tensors);

/** From token ids to logits, even for a model that can be cut. */
export function describeWhole(checkpoint: Checkpoint, weights = DEFAULT_WEIGHTS): Load {
  const { name, config, gguf } = checkpoint;
  return {
    checkpoint,
    part: partOf(checkpoint, 'whole', config.blocks, weights),
    bytes: wholeBytes(checkpoint, weights),
    isWhole: true,
    what: name,
    advice: 'Use a smaller model, or free some memory',
    async locate(options) {
      const model = wholeOf(checkpoint, weights);
      if (gguf) return model;
      const blocks = await locateBlocks(checkpoint, 0, config.blocks, options);
      return withPlaces(model, new Map([...blocks, ...(await locateHead(checkpoint, options))]));
    },
  };
}

/** `embeddings` is where each token's row is stored. */
export function describeHead(
  checkpoint: Checkpoint,
  weights = DEFAULT_WEIGHTS,
): Load & { embeddings(options: FetchOptions): Promise<StoredTensor> } {
  const { name, config } = checkpoint;
  let located: Promise<Gguf> | undefined;
  const model = (options: FetchOptions): Promise<Gguf> =>
    (located ??= locate(checkpoint, weights, () => locateHead(checkpoint, options)));
  return {
    checkpoint,
    part: partOf(checkpoint, 'head', config.cuts[1]!, weights),
    bytes: headBytes(config, weights),
    isWhole: false,
    what: `The output head of ${name}`,
    advice: 'Use a smaller weight type, or free some memory',
    locate: async (options) => headSlice(await model(options), config),
    embeddings: async (options) =>
      (await model(options)).tensors.find((each) => each.name === 'token_embd.weight')!.stored!,
  };
}
