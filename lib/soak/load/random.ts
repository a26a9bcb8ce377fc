/** Returns numbers from 0 up to, but not including, 1. */
export type Random = () => number;

function scramble(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x21f0aaad);
  value = Math.imul(value ^ (value >>> 15), 0x735a2d97);
  return (value ^ (value >>> 15)) >>> 0;
}

/** An independent sequence for each `stream`. Each session has its own, so thread timing cannot change its draws. */
export function seeded(seed: number, stream: number): Random {
  let state = scramble(scramble(seed) ^ stream);
  return () => scramble((state = (state + 0x9e3779b9) | 0)) / 2 ** 32;
}

export const below = (random: Random, count: number): number => Math.floor(random() * count);

export const pick = <T>(random: Random, choices: readonly T[]): T => choices[below(random, choices.length)]!;
