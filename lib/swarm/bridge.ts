// The one place where swarm/ reaches petals/. None of that code is loaded without the option.
import { SepalError } from '../errors.js';
import type { Bridge, PetalsClient, PetalsService } from '../petals/index.js';
import type { NetworkOptions } from './discovery/network.js';

export type { Bridge, PetalsClient, PetalsService };

export async function loadBridge(options: NetworkOptions): Promise<Bridge | undefined> {
  if (options.petals) return (await import('../petals/index.js')).createBridge(options);
  if (options.dhtPrefix !== undefined) throw new SepalError('INVALID_ARGUMENT', '--dht-prefix needs --petals');
  return undefined;
}
