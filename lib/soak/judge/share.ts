import type { Series, Suspect } from '../report/types.js';
import { HOUR_MS, isThreadMemory } from './trend.js';

/**
 * What the thread's heap and buffers should have gained between the snapshots, at the rate that the samples showed.
 * The snapshots alone cannot tell: a leak may have paused, or lie in memory that they do not show.
 */
function expectedBytes(series: Series[], { sessions, ms }: NonNullable<Suspect['between']>): number {
  const slopes = series.flatMap((each) =>
    isThreadMemory(each) && each.trend?.verdict === 'leak' ? [each.trend.slope] : [],
  );
  // A leak follows either the work or the clock, and the load between snapshots has its own pace.
  const gains = slopes.map(({ perSession, perHour }) =>
    Math.min(perSession !== null && sessions > 0 ? perSession * sessions : Infinity, (perHour! * ms) / HOUR_MS),
  );
  return gains.reduce((sum, gain) => sum + gain, 0);
}

/** Adds the suspect's `share` of the growth. `series` are those of its thread. */
export function withShare(suspect: Suspect, series: Series[]): Suspect {
  const { between, bytes, spareBytes = 0 } = suspect;
  if (!between) return suspect;
  // A thread that ran out of memory, or leaks only handles, has no rate.
  const whole = expectedBytes(series, between) || between.bytes;
  const own = bytes + spareBytes;
  return { ...suspect, share: whole > own ? Number((own / whole).toPrecision(2)) : 1 };
}
