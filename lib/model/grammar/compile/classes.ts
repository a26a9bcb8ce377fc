// An automaton reads classes of characters: those that none of its sets tells apart.
import type { CharSet } from 'refa';
import type { Automaton } from '../grammar.js';
import { LAST_CODE_POINT } from '../match/characters.js';
import { firstWhere } from '../match/reader.js';
import { NOWHERE } from '../match/states.js';
import type { Work } from '../work.js';

/** No text holds these. */
const [FIRST_SURROGATE, AFTER_SURROGATES] = [0xd800, 0xe000];

/** `samples` has one code point of each class. */
export function classesOf(
  sets: ReadonlySet<CharSet>,
  work: Work,
): Pick<Automaton, 'starts' | 'classes'> & { samples: number[] } {
  const edges = new Set([0, FIRST_SURROGATE, AFTER_SURROGATES]);
  for (const { ranges } of sets) for (const { min, max } of ranges) edges.add(min).add(max + 1);
  const starts = [...edges].filter((edge) => edge <= LAST_CODE_POINT).sort((a, b) => a - b);

  // Each set splits the groups of runs that it covers in part.
  const groups = starts.map(() => 0);
  let lastGroup = 0;
  for (const { ranges } of sets) {
    const inside = new Map<number, number>();
    for (const { min, max } of ranges) {
      for (let run = firstWhere(0, starts.length, (i) => starts[i]! >= min); starts[run]! <= max; run++) {
        work.spend(1);
        if (!inside.has(groups[run]!)) inside.set(groups[run]!, ++lastGroup);
        groups[run] = inside.get(groups[run]!)!;
      }
    }
  }

  const samples: number[] = [];
  const classOfGroup = new Map<number, number>();
  const classes = starts.map((start, run) => {
    if (start >= FIRST_SURROGATE && start < AFTER_SURROGATES) return NOWHERE;
    if (!classOfGroup.has(groups[run]!)) classOfGroup.set(groups[run]!, samples.push(start) - 1);
    return classOfGroup.get(groups[run]!)!;
  });
  return { starts, classes, samples };
}

/** A state's row, from where each class leads. */
export function rowOf(targets: readonly number[]): number[] {
  const counts = new Map<number, number>();
  for (const target of targets) counts.set(target, (counts.get(target) ?? 0) + 1);
  const [usual] = [...counts].reduce((best, each) => (each[1] > best[1] ? each : best));
  const row = [usual];
  targets.forEach((target, index) => target !== usual && row.push(index, target));
  return row;
}
