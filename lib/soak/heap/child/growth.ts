import type { Place } from './places.js';

/** Fewer objects than this are too few to show a trend. */
const MIN_OBJECTS = 8;

export interface Growth {
  place: Place;
  /** Added between the snapshots. The count is 0 where the same objects grew larger. */
  count: number;
  bytes: number;
  /** For an array of numbers that did not grow: how much of its spare room it may have filled. */
  spareBytes?: number;
}

/** Its objects were replaced, and their number and size stayed about the same: a full cache, or sessions in flight. */
const isSteadyTurnover = (place: Place): boolean =>
  place.died >= MIN_OBJECTS && place.added <= place.died / 10 && place.growth < place.diedBytes / 4;

/** The added objects explain at least a third of the growth at and below this place. */
const growsInNumber = (place: Place): boolean =>
  place.added >= MIN_OBJECTS && place.growth > 0 && (place.added * place.bytes) / place.count >= place.growth / 3;

/** Most of its earlier objects were freed. A leak would keep them, so this is more likely a batch or a cache. */
export const mostlyDied = (place: Place): boolean =>
  place.died >= MIN_OBJECTS && place.died >= place.countBefore * 0.75;

const hasSurvivors = (place: Place): boolean => place.countBefore > place.died;

/** The locals of calls that outlive the others, as one long session does among many short ones. */
function lastingLocals(place: Place): Place[] {
  if (place.link === 'local' && hasSurvivors(place) && place.growth > 0) return [place];
  return [...place.children.values()].flatMap(lastingLocals);
}

/** Some of its objects survived, or each holds clearly more than each did before. */
export const growsInPlace = (place: Place): boolean =>
  hasSurvivors(place) || place.bytes * place.countBefore >= 1.25 * (place.bytes - place.growth) * place.count;

export const byBytes = (a: Growth, b: Growth): number => b.bytes - a.bytes;

/** The places nearest to the root at which objects grow in number or in size. What they retain counts as theirs. */
export function findGrowth(place: Place): Growth[] {
  if (place.count === 0) return [];
  if (isSteadyTurnover(place))
    return lastingLocals(place).flatMap((local) => [...local.children.values()].flatMap(findGrowth));
  if (growsInNumber(place)) return [{ place, count: place.added, bytes: place.growth }];

  const children = [...place.children.values()];
  const below = children.flatMap(findGrowth);
  // A collection's keys, values and backing store are one leak. The store of a full cache changes size by chance.
  const isEntry = (growth: Growth): boolean => growth.place.parent === place && growth.place.link === 'entry';
  const entries = below.filter(isEntry).sort(byBytes);
  const [top] = entries;
  const isCache = !top?.count && children.some((child) => child.link === 'entry' && isSteadyTurnover(child));
  const bytes = entries.reduce((sum, entry) => sum + entry.bytes, isCache ? 0 : place.ownGrowth);
  const rest = below.filter((growth) => !isEntry(growth));
  const subject = top && (top.count > 0 || top.bytes > bytes / 2) ? top : { place, count: Math.max(0, place.added) };
  if (bytes > 0) rest.push({ ...subject, bytes });
  return rest;
}
