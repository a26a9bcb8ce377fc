export interface Backoff {
  readonly firstMs: number;
  readonly maxMs: number;
}

/** The pause after this many failures in a row, counted from 1. It doubles each time. */
export const backoffMs = ({ firstMs, maxMs }: Backoff, failures: number): number =>
  Math.min(maxMs, firstMs * 2 ** (failures - 1));
