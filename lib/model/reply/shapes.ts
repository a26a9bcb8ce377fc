// Builds and reads the shapes of fixed markup, so that one description serves the grammar, the parser and the prompt.
import type { Shape } from '../grammar/shape.js';

export const sequence = (...shapes: Shape[]): Shape => ({ sequence: shapes });
export const either = (...shapes: Shape[]): Shape => ({ anyOf: shapes });
export const optional = (...shapes: Shape[]): Shape => ({ repeat: sequence(...shapes), min: 0, max: 1 });

/** The usual way to write markup: the first of each choice, and nothing that is optional. */
export function spell(shape: Shape): string {
  if (typeof shape === 'string') return shape;
  if ('sequence' in shape) return shape.sequence.map(spell).join('');
  return 'anyOf' in shape ? spell(shape.anyOf[0]!) : '';
}

export interface Match {
  /** Of the longest match, or -1. */
  readonly end: number;
  /** The text ran out while it still matched, so more of it could change the result. */
  readonly ranOut: boolean;
}

/** Matches markup at `start`. Its repeats must have a `max`. */
export function match(markup: Shape, text: string, start: number): Match {
  let ranOut = false;
  function advance(starts: number[], shape: Shape): number[] {
    if (starts.length === 0) return starts;
    if (typeof shape === 'string') {
      ranOut ||= starts.some((at) => text.length - at < shape.length && shape.startsWith(text.slice(at)));
      return starts.filter((at) => text.startsWith(shape, at)).map((at) => at + shape.length);
    }
    if ('sequence' in shape) return shape.sequence.reduce(advance, starts);
    if ('anyOf' in shape) return shape.anyOf.flatMap((each) => advance(starts, each));
    if (!('repeat' in shape)) return [];
    const ends: number[] = [];
    for (let count = 0, at = starts; ; count++, at = advance(at, shape.repeat)) {
      if (count >= shape.min) ends.push(...at);
      if (count === shape.max) return ends;
    }
  }
  const end = Math.max(-1, ...advance([start], markup));
  return { end, ranOut };
}
