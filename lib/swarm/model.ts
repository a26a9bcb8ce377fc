import { invalid } from '../errors.js';
import { type Checkpoint, type DeviceChoice, openCheckpoint, type WeightType } from '../model/index.js';
import type { FetchOptions } from '../model/types.js';

/** How a node and a client load their part of a model. */
export interface ModelOptions extends FetchOptions {
  /** A Hugging Face name, a folder, or what `openCheckpoint` returned. */
  model: string | Checkpoint;
  /** On the hub. */
  revision?: string | undefined;
  /** Of a node's blocks, or of a client's head. */
  weights?: WeightType | undefined;
  device?: DeviceChoice | undefined;
}

export const MODEL_OPTIONS = ['model', 'revision', 'weights', 'device', 'onProgress', 'signal'];

export async function checkpointOf({ model, revision, onProgress, signal }: ModelOptions): Promise<Checkpoint> {
  if (typeof model === 'string') return openCheckpoint(model, { revision, onProgress, signal });
  if (model?.identity) return model;
  throw invalid('model', 'a name on the hub, a folder, "tiny" or a checkpoint', model);
}
