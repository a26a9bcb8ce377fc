import type { Automaton } from '../grammar.js';
import type { Work } from '../work.js';
import { firstWhere } from './reader.js';

export const NOWHERE = -1;

function distancesOf({ rows, finals }: Automaton): number[] {
  const sources = rows.map((): number[] => []);
  for (const [state, row] of rows.entries()) for (let i = 0; i < row.length; i += 2) sources[row[i]!]?.push(state);
  const distances = rows.map(() => Infinity);
  const reached = new Set(finals);
  for (const state of reached) distances[state] = 0;
  for (const state of reached) {
    for (const source of sources[state]!) {
      if (!reached.has(source)) distances[source] = distances[state]! + 1;
      reached.add(source);
    }
  }
  return distances;
}

/** Finds the way through an automaton. */
export class States {
  readonly #automaton: Automaton;
  readonly #distances: readonly number[];
  readonly #work: Work;

  constructor(automaton: Automaton, work: Work) {
    this.#automaton = automaton;
    this.#distances = distancesOf(automaton);
    this.#work = work;
  }

  /** The fewest characters that lead from a state to a final one. */
  distance(state: number): number {
    return state === NOWHERE ? Infinity : this.#distances[state]!;
  }

  /** Where the code points from `first` to `last` lead, which may be nowhere. */
  targets(state: number, first: number, last: number): number[] {
    const { starts, classes, rows } = this.#automaton;
    const row = rows[state]!;
    const targets: number[] = [];
    for (let run = firstWhere(1, starts.length, (i) => starts[i]! > first) - 1; starts[run]! <= last; run++) {
      this.#work.spend(1 + (row.length >> 5));
      let target = classes[run] === NOWHERE ? NOWHERE : row[0]!;
      for (let i = 1; i < row.length; i += 2) if (row[i] === classes[run]) target = row[i + 1]!;
      targets.push(target);
    }
    return targets;
  }

  accepts(text: string): boolean {
    let state = 0;
    for (const character of text) {
      const point = character.codePointAt(0)!;
      if ((state = this.targets(state, point, point)[0]!) === NOWHERE) return false;
    }
    return this.distance(state) === 0;
  }
}
