import { SepalError } from '../errors.js';
import type { Checkpoint, ModelConfig } from './types.js';

export interface Range {
  readonly start: number;
  readonly end: number;
}

/** Whether a session may use these blocks of a node that has them. */
export const isOnCuts = ({ cuts }: Pick<ModelConfig, 'cuts'>, { start, end }: Range): boolean =>
  start < end && cuts.includes(start) && cuts.includes(end);

/** Refuses a range of blocks that cannot be loaded, and names those that can. */
export function checkRange({ name, config }: Pick<Checkpoint, 'name' | 'config'>, range: Range): void {
  const { architecture, blocks, cuts, refusedSizes } = config;
  const { start, end } = range;
  const refuse = (why: string): SepalError =>
    new SepalError('INVALID_ARGUMENT', `Blocks ${start}:${end} of ${name} cannot be loaded: ${why}`);
  if (!isOnCuts(config, range)) {
    if (cuts.length === 2) throw refuse(`this ${architecture} model runs only whole, as 0:${blocks}`);
    if (cuts.length > blocks) throw refuse(`a range must be within 0:${blocks}, with the start below the end`);
    throw refuse(`a range of this ${architecture} model must start and end at ${cuts.join(', ')}`);
  }
  if (end - start < blocks && refusedSizes.includes(end - start)) {
    throw refuse(`llama.cpp takes ${refusedSizes.join(' or ')} blocks for another model. Take more or fewer`);
  }
}
