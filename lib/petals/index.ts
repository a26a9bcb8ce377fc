// The only way into this folder. swarm/bridge.ts loads it, and only for the `petals` option.
import { SepalError } from '../errors.js';
import type { Checkpoint } from '../model/index.js';
import { ownFile } from '../own-file.js';
import type { LoadOverlay, NetworkOptions } from '../swarm/discovery/network.js';
import type { Host } from '../swarm/net/host.js';
import type { PushById } from './node/main/outbox.js';
import type { SessionService } from '../swarm/node/main/service.js';
import { checkPrefix } from '../swarm/wire/prefix.js';
import { PetalsOverlay } from './discovery/overlay.js';
import { pushById, servePasses } from './node/main/passes.js';

/** All that a node or a client needs to work with Petals' peers. */
export interface Bridge {
  /** Throws if those peers cannot run the model. */
  readonly checkModel: (checkpoint: Checkpoint) => void;
  /** Finds those peers, and lets them find a node. */
  readonly loadOverlay: LoadOverlay;
  /** For a node, in place of Sepal's own handler module. */
  readonly handler: URL;
  /** Adds the calls that only those peers make to a node. */
  readonly serve: (host: Host, service: SessionService, maxFrameBytes: number) => Promise<void>;
  readonly pushById: PushById;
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
    serve: servePasses,
    pushById,
  };
}
