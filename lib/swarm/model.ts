import { invalid } from '../errors.js';
import { type Checkpoint, type DeviceChoice, openCheckpoint, type WeightType } from '../model/index.js';
import { checkWeights } from '../model/options.js';
import type { FetchOptions } from '../model/types.js';
import type { OwnModel } from './announcement.js';

/** How a node and a client load their part of a model. */
export interface ModelOptions extends FetchOptions {
  /** A Hugging Face name, OWNER/REPO:QUANT, a GGUF file, a folder, or what `openCheckpoint` returned. */
  model: string | Checkpoint;
  /** On the hub. */
  revision?: string | undefined;
  /** Of a node's blocks, or of a client's head. `q8_0` by default, and a GGUF takes none. */
  weights?: WeightType | undefined;
  device?: DeviceChoice | undefined;
}

export const MODEL_OPTIONS = ['model', 'revision', 'weights', 'device', 'onProgress', 'signal'];

/** Opens the model, and refuses options that do not go with it before any weights are fetched. */
export async function checkpointOf(options: ModelOptions): Promise<Checkpoint> {
  const { model, revision, onProgress, signal } = options;
  if (typeof model !== 'string' && !model?.identity) {
    throw invalid('model', 'a name on the hub, a GGUF file, a folder, "tiny" or a checkpoint', model);
  }
  const checkpoint = typeof model === 'string' ? await openCheckpoint(model, { revision, onProgress, signal }) : model;
  checkWeights(checkpoint, options.weights);
  return checkpoint;
}

export const ownModel = ({ name, identity, config }: Checkpoint): OwnModel => ({
  model: name,
  identity,
  modelBlocks: config.blocks,
  cuts: config.cuts,
});

/** A model that Python downloaded opens as a plain folder while the hub is away, and the folder is named for its commit. */
export const commitOf = ({ snapshot, folder }: Checkpoint): string | undefined =>
  snapshot?.commit ?? /[\\/]snapshots[\\/]([\da-f]{40})$/.exec(folder)?.[1];
