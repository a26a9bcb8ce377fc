import type { SafetensorsConfig } from '../types.js';

const clamp = (value: number): number => Math.min(1, Math.max(0, value));

/**
 * What each pair's rotation frequency is divided by. Every scaling slows some frequencies by its factor, leaves
 * some alone and blends those between, so one table serves them all.
 */
export function ropeDivisors({
  ropeScaling: scaling,
  ropeTheta,
  headSize,
}: SafetensorsConfig): Float32Array | undefined {
  if (!scaling) return undefined;

  const slowedShare = (pair: number): number => {
    if (scaling.type === 'linear') return 1;
    const turnsOfFirstPair = scaling.originalContextTokens / (2 * Math.PI);
    if (scaling.type === 'llama3') {
      const turns = turnsOfFirstPair * ropeTheta ** ((-2 * pair) / headSize);
      return (
        1 - clamp((turns - scaling.lowFrequencyFactor) / (scaling.highFrequencyFactor - scaling.lowFrequencyFactor))
      );
    }
    const pairWith = (turns: number): number =>
      (headSize * Math.log(turnsOfFirstPair / turns)) / (2 * Math.log(ropeTheta));
    const [fast, slow] = [pairWith(scaling.betaFast), pairWith(scaling.betaSlow)];
    const first = Math.max(0, scaling.truncate ? Math.floor(fast) : fast);
    const last = Math.min(headSize - 1, scaling.truncate ? Math.ceil(slow) : slow);
    return clamp((pair - first) / (last - first || 0.001));
  };

  return Float32Array.from({ length: headSize / 2 }, (_, pair) => {
    const share = slowedShare(pair);
    return 1 / (share / scaling.factor + 1 - share);
  });
}
