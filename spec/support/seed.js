// Every random choice of a run follows from one seed, which is printed. SEPAL_SPEC_SEED gives another.
import fc from 'fast-check';

export const SEED = Number(process.env.SEPAL_SPEC_SEED ?? 1);
if (!Number.isSafeInteger(SEED))
  throw new Error(`SEPAL_SPEC_SEED must be an integer, not ${process.env.SEPAL_SPEC_SEED}`);

/** Mulberry32. */
export function seeded(seed) {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let bits = Math.imul(seed ^ (seed >>> 15), seed | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  };
}

/** Also for the choices that nodes and clients in this process make: routes, placement and dropped pushes. */
export function seedEverything() {
  fc.configureGlobal({ seed: SEED });
  Math.random = seeded(SEED);
}
