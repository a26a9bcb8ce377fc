import type { Suspect } from '../../report/types.js';
import { describe } from './describe.js';
import { byBytes, findGrowth, type Growth, mostlyDied, growsInPlace } from './growth.js';
import { Holders } from './holder.js';
import { chainTo, compare, type Place } from './places.js';
import type { Scripts } from './scripts.js';
import type { Snapshot } from './snapshot.js';
import { RetainerTree } from './tree.js';

const MAX_SUSPECTS = 5;
const MAX_CANDIDATES = 50;

/** Sepal's tables grow and shrink with the sessions in flight. */
const isSepals = (holders: Holders, place: Place): boolean =>
  !holders.variableAbove(place, 'user') && chainTo(place).some((step) => holders.siteOf(step)?.author === 'sepal');

/** More sessions in flight are no leak, but the user's data that grows inside them may be. */
function withinSessions(holders: Holders, growth: Growth): Growth[] {
  if (!isSepals(holders, growth.place)) return [growth];
  const search = (place: Place): Growth[] => {
    if (place.growth < growth.bytes / 4) return [];
    if (holders.variableAbove(place, 'user')) return growsInPlace(place) ? findGrowth(place) : [];
    return [...place.children.values()].flatMap(search);
  };
  const inside = search(growth.place);
  return inside.length > 0 || mostlyDied(growth.place) ? inside : [growth];
}

function weightOf(holders: Holders, place: Place): number {
  // A session's locals die with it, however much they grow while it lasts.
  const isTemporary = mostlyDied(place) && holders.variableAbove(place, 'user')?.link !== 'local';
  return (isTemporary ? 0.01 : 1) * (isSepals(holders, place) ? 0.1 : 1);
}

export interface Found {
  /** Best first. */
  suspects: Suspect[];
  /** The growth of all that the snapshots show. */
  bytes: number;
}

/** What grew between two snapshots of one thread. */
export function findSuspects(before: Snapshot, after: Snapshot, scripts: Scripts, workBetween: number): Found {
  const tree = new RetainerTree(after, scripts);
  const { places, survived } = compare(new RetainerTree(before, scripts), tree);
  const holders = new Holders(tree, survived);
  const scored = findGrowth(places[0]!)
    .filter(({ place, bytes }) => place.parent && bytes >= Math.max(1_024, workBetween / 20))
    .sort(byBytes)
    .slice(0, MAX_CANDIDATES)
    .flatMap((growth) => withinSessions(holders, growth))
    .map((growth) => ({ growth, score: growth.bytes * weightOf(holders, growth.place) }));

  // A full array grows its store by half, and a snapshot shows neither its length nor its numbers. So between two
  // jumps, an array of numbers is known only by its size.
  const isUsers = (place: Place): boolean => holders.variableAbove(place, 'user') !== undefined;
  if (!scored.some(({ growth: { place } }) => isUsers(place) && !mostlyDied(place))) {
    const [place] = places
      .filter(({ kind, numbersBytes }) => kind === 'Array' && numbersBytes >= Math.max(16_384, 4 * workBetween))
      .filter((array) => array.count === 1 && array.diedBytes === 0 && isUsers(array))
      .sort((a, b) => b.numbersBytes - a.numbersBytes);
    if (place) {
      const spareBytes = Math.round(Math.min(place.numbersBytes / 3, 8 * workBetween));
      scored.push({ growth: { place, count: 0, bytes: 0, spareBytes }, score: spareBytes });
    }
  }

  scored.sort((a, b) => b.score - a.score);
  const best = scored.filter(({ score }) => score >= scored[0]!.score / 20);
  const suspects = merge(best.map(({ growth }) => describe(growth, holders, scripts))).slice(0, MAX_SUSPECTS);
  return { suspects, bytes: places[0]!.growth };
}

/** What is blamed on one callback can be held in several places: a port has an object in C++ and one in JavaScript. */
function merge(suspects: Suspect[]): Suspect[] {
  const merged = new Map<string | Suspect, Suspect>();
  for (const suspect of suspects) {
    const end = suspect.path.at(-1)!;
    const key = end.startsWith('function ') ? `${suspect.file} ${suspect.line} ${end}` : suspect;
    const first = merged.get(key);
    if (first) first.bytes += suspect.bytes;
    else merged.set(key, suspect);
  }
  return [...merged.values()];
}
