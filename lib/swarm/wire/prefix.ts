import { invalid } from '../../errors.js';
import { defaultPrefix, isPrefix } from './uids.js';

export function checkPrefix(prefix: string): string {
  if (isPrefix(prefix)) return prefix;
  throw invalid('--dht-prefix', 'a name of up to 512 characters, without dots or spaces', prefix);
}

/** Of the UIDs of a model's blocks. `model` is a name on the hub, a file or a folder. */
export const prefixOf = (model: string, given: string | undefined): string =>
  given === undefined ? defaultPrefix(model.replace(/[\\/]+$/, '')) : checkPrefix(given);
