import { medianMicros } from '../../statistics.js';

/** One hidden state of a 576-wide model, in float32. */
export const PAYLOAD = new Uint8Array(2304);

export interface Load {
  readonly pushes: number;
  readonly inFlight: number;
}

/** What the baselines send through their manager. */
export type Relayed =
  | { kind: 'load'; load: Load; to: string }
  | { kind: 'push'; to: string; from: string; payload: Uint8Array }
  | { kind: 'answer'; to: string; outcome: string }
  | { kind: 'pack'; to: string; from: string; lengths: number[]; pack: ArrayBuffer }
  | { kind: 'answers'; to: string; outcomes: string[] }
  | { kind: 'done'; micros: number };

/** The same senders for every contender. Returns the median time from a push to its answer, if one is in flight. */
export async function drive({ pushes, inFlight }: Load, push: () => Promise<unknown>): Promise<number> {
  const check = (outcome: unknown): void => {
    if (outcome !== 'delivered') throw new Error(`A push was ${String(outcome)}`);
  };
  if (inFlight === 1) return medianMicros(pushes, async () => check(await push()));
  let left = pushes;
  const sender = async (): Promise<void> => {
    while (left-- > 0) check(await push());
  };
  await Promise.all(Array.from({ length: inFlight }, sender));
  return 0;
}
