import { collect, heldBytes as bytesNow } from '#lib/threads/heap.js';

/** This thread's heap and external memory, after a collection. */
export function heldBytes(): number {
  collect();
  return bytesNow();
}
