// Tasks by id. `idIndex` is a hash table with linear probing, whose entries are a slot plus 1, or 0 for none.
// Only the table's handler writes it, and an entry never moves, so other threads can read it at any moment.
import { createHash } from 'node:crypto';
import { type FoundTask, isWaiting, Phase, phaseOf, type TaskTable, Total } from './table.js';

/** 52 bits, and never 0. With a full queue, one named task in 10^10 would be taken for another. */
export const hashId = (id: string): number =>
  parseInt(createHash('sha256').update(id, 'utf16le').digest('hex').slice(0, 13), 16) + 1;

export function addName({ idHash, idIndex, totals }: TaskTable, slot: number, hash: number): void {
  let probe = 0;
  while (idIndex[(hash + probe) % idIndex.length] !== 0) probe++;
  totals[Total.NAMED_TASKS]!++;
  totals[Total.LONGEST_PROBE] = Math.max(totals[Total.LONGEST_PROBE]!, probe);
  idHash[slot] = hash;
  idIndex[(hash + probe) % idIndex.length] = slot + 1;
}

export function removeName({ idHash, idIndex, totals }: TaskTable, slot: number): void {
  const hash = idHash[slot]!;
  if (hash === 0) return;
  let probe = 0;
  while (idIndex[(hash + probe) % idIndex.length] !== slot + 1) probe++;
  idIndex[(hash + probe) % idIndex.length] = idHash[slot] = 0;
  if (--totals[Total.NAMED_TASKS]! === 0) totals[Total.LONGEST_PROBE] = 0;
}

/** The unfinished tasks that have an id. Several may, if all but one are cancelled. */
export function findNamed(tables: readonly TaskTable[], hash: number): FoundTask[] {
  const found: FoundTask[] = [];
  for (const table of tables) {
    const { idHash, idIndex, totals } = table;
    for (let probe = 0; probe <= totals[Total.LONGEST_PROBE]!; probe++) {
      const slot = Atomics.load(idIndex, (hash + probe) % idIndex.length) - 1;
      if (slot < 0 || idHash[slot] !== hash) continue;
      const state = Atomics.load(table.state, slot);
      // Read again, because the slot may have gone to another task before its state was read.
      if (idHash[slot] === hash && (isWaiting(state) || phaseOf(state) === Phase.RUNNING)) {
        found.push({ table, slot, state });
      }
    }
  }
  return found;
}
