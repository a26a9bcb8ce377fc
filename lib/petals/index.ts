// The only way into this folder. swarm/bridge.ts loads it, and only for the `petals` option.
import { SepalError } from '../errors.js';
import type { Checkpoint } from '../model/index.js';
import type { LoadOptions } from '../model/options.js';
import { ownFile } from '../own-file.js';
import type { LoadOverlay, NetworkOptions } from '../swarm/discovery/network.js';
import type { Logger } from '../swarm/log.js';
import { checkPrefix } from '../swarm/wire/prefix.js';
import { PetalsClient } from './client/client.js';
import { PetalsOverlay } from './discovery/overlay.js';
import { type NodeParts, PetalsService } from './node/main/service.js';

export type { PetalsClient, PetalsService };

/** All that a node or a client needs to work with Petals' peers. */
export interface Bridge {
  /** Throws if those peers cannot run the model. */
  readonly checkModel: (checkpoint: Checkpoint) => void;
  /** Finds those peers, and lets them find a node. */
  readonly loadOverlay: LoadOverlay;
  /** For a node, in place of Sepal's own handler module. */
  readonly handler: URL;
  /** For a node: the calls that only those peers make, and the pushes to them. */
  readonly createService: (node: NodeParts) => PetalsService;
  /** For a client: loads the embeddings and the head, which those servers lack. The caller closes it. */
  readonly loadClient: (checkpoint: Checkpoint, options: LoadOptions, logger: Logger) => Promise<PetalsClient>;
}

/** Petals has no GGUF, and of Sepal's architectures only this one. */
function checkModel({ name, config: { format, architecture } }: Checkpoint): void {
  if (format === 'safetensors' && architecture === 'llama') return;
  const is = `${name} is a ${format === 'gguf' ? 'GGUF' : `${architecture} model`}, which Petals' peers cannot run`;
  throw new SepalError('INVALID_ARGUMENT', `${is}. Leave out --petals, or give a Llama model in safetensors`);
}

export function createBridge({ swarmKey, dhtPrefix }: NetworkOptions): Bridge {
  if (swarmKey !== undefined) {
    throw new SepalError('INVALID_ARGUMENT', "Give --petals or --swarm-key, not both: Petals' peers take no key");
  }
  if (dhtPrefix !== undefined) checkPrefix(dhtPrefix);
  return {
    checkModel,
    loadOverlay: (options, role) => PetalsOverlay.load(options, role),
    handler: ownFile('petals/node/handler/entry.js'),
    createService: (node) => new PetalsService(node),
    loadClient: (...args) => PetalsClient.load(...args),
  };
}
