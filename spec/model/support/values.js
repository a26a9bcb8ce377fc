import assert from 'node:assert/strict';
import { device } from './blocks.js';

/** A GPU rounds through 16 bits, whatever the weights' type. */
export const EXACT = device === 'cpu' ? 1e-4 : 2e-2;

/** Values of order one that depend only on their place and the seed. */
export const noise = (length, seed = 0) =>
  Float32Array.from({ length }, (_, i) => ((Math.sin(i * 12.9898 + seed * 78.233) * 43758.5453) % 1) * 1.7);

export function largestDifference(actual, expected) {
  assert.equal(actual.length, expected.length);
  return actual.reduce((most, value, i) => Math.max(most, Math.abs(value - expected[i])), 0);
}

export function relativeError(actual, expected) {
  assert.equal(actual.length, expected.length);
  const squares = (values) => values.reduce((sum, value) => sum + value * value, 0);
  return Math.sqrt(squares(actual.map((value, i) => value - expected[i])) / squares(expected));
}

export function assertSame(actual, expected) {
  const error = relativeError(actual, expected);
  assert.ok(error < EXACT, `The relative error is ${error}`);
}
