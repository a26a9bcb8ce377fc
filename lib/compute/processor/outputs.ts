import { isSepalError } from '../../errors.js';
import { packError } from '../../threads/clone.js';
import { notCloneable, sendable } from '../../threads/sendable.js';
import type { ProcessorToHandler } from '../protocol.js';
import type { TaskSource } from './task.js';

export type Completed = Extract<ProcessorToHandler, { kind: 'completed' }>;

/** Posts them at once, with whatever was sent before. An output that cannot be sent fails its own task alone. */
export function sendOutputs(source: TaskSource, { slots, outputs }: Completed): void {
  const check = (from: Omit<Completed, 'kind'>, copy: (output: unknown) => unknown): Completed => {
    const sound: Completed = { kind: 'completed', slots: [], outputs: [] };
    for (let i = 0; i < from.slots.length; i++) {
      const slot = from.slots[i]!;
      try {
        sound.outputs.push(copy(from.outputs[i]));
        sound.slots.push(slot);
      } catch (thrown) {
        const error = isSepalError(thrown) ? thrown : notCloneable('An output', thrown, 'BAD_OUTPUT');
        source.send({ kind: 'failed', slot, error: packError(error) });
      }
    }
    return sound;
  };
  const checked = check({ slots, outputs }, (output) => sendable('An output', output, 'BAD_OUTPUT').value);
  try {
    source.send(checked);
  } catch {
    // Only the port refuses some buffers, and it does not say whose.
    source.send(check(checked, (output) => structuredClone(output)));
  }
}
