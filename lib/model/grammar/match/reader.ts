/** How far a rule has been read. Equal places have equal members. */
export type Place = readonly (number | string)[];

/** Reads the bytes of a rule that has no other rule inside it. Every place that it gives can still reach an end. */
export interface Reader<Own extends Place = Place> {
  readonly start: Own;
  /** Whether the bytes may be those of a special token's name. */
  readonly takesNames: boolean;
  /** Undefined if the byte does not fit. */
  next(place: Own, byte: number): Own | undefined;
  canEnd(place: Own): boolean;
  /** Whether a token that has no text may come here. */
  isFree?(place: Own): boolean;
}

/** The first index from `low` for which `holds` does, or `high`. It must hold for all that follow. */
export function firstWhere(low: number, high: number, holds: (index: number) => boolean): number {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
