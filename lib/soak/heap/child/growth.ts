import type { Place } from './places.js';

/** Fewer objects than this say nothing about a population. */
const MANY = 8;

export interface Growth {
  place: Place;
  /** Added between the snapshots. The count is 0 where the same objects grew larger. */
  count: number;
  bytes: number;
}

/** Its objects were replaced, and their number and size stayed about the same: a full cache, or sessions in flight. */
const turnsOver = (place: Place): boolean =>
  place.died >= MANY && place.added <= place.died / 10 && place.growth < place.diedBytes / 4;

/** That there are more of its objects explains a good part of the growth below it. */
const multiplies = (place: Place): boolean =>
  place.added >= MANY && place.growth > 0 && (place.added * place.bytes) / place.count >= place.growth / 3;

/** A leak keeps what it had. This is more likely a batch between two flushes, or a cache that has just filled. */
export const letsGo = (place: Place): boolean => place.died >= MANY && place.died >= place.countBefore * 0.75;

const lasts = (place: Place): boolean => place.countBefore > place.died;

/** The locals of calls that outlive the others, as one long session does among many short ones. */
function lastingLocals(place: Place): Place[] {
  if (place.link === 'local' && lasts(place) && place.growth > 0) return [place];
  return [...place.children.values()].flatMap(lastingLocals);
}

/** Some of its objects last, or each holds clearly more than each did before. */
export const swells = (place: Place): boolean =>
  lasts(place) || place.bytes * place.countBefore >= 1.25 * (place.bytes - place.growth) * place.count;

export const byBytes = (a: Growth, b: Growth): number => b.bytes - a.bytes;

/** The places nearest to the root at which objects pile up or swell. What they retain counts as theirs. */
export function findGrowth(place: Place): Growth[] {
  if (place.count === 0) return [];
  if (turnsOver(place))
    return lastingLocals(place).flatMap((local) => [...local.children.values()].flatMap(findGrowth));
  if (multiplies(place)) return [{ place, count: place.added, bytes: place.growth }];

  const children = [...place.children.values()];
  const below = children.flatMap(findGrowth);
  // A collection's keys, values and backing store are one leak. The store of a full cache changes size by chance.
  const isEntry = (growth: Growth): boolean => growth.place.parent === place && growth.place.link === 'entry';
  const entries = below.filter(isEntry).sort(byBytes);
  const [top] = entries;
  const isCache = !top?.count && children.some((child) => child.link === 'entry' && turnsOver(child));
  const bytes = entries.reduce((sum, entry) => sum + entry.bytes, isCache ? 0 : place.ownGrowth);
  const rest = below.filter((growth) => !isEntry(growth));
  const subject = top && (top.count > 0 || top.bytes > bytes / 2) ? top : { place, count: Math.max(0, place.added) };
  if (bytes > 0) rest.push({ ...subject, bytes });
  return rest;
}
