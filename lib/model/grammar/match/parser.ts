// Follows every way in which a grammar can read the bytes so far.
import type { Grammar } from '../grammar.js';
import type { Work } from '../work.js';
import { NumberReader } from './number.js';
import type { Place, Reader } from './reader.js';
import { States } from './states.js';
import { TextReader } from './text.js';
import { WordsReader } from './words.js';

/** A rule that is being read, and what follows it. Equal frames are one object, until `forget`. */
interface Frame {
  readonly id: number;
  readonly rule: number;
  /** In a sequence or a repeat, the number of items that have begun. */
  readonly place: Place;
  /** Undefined at the end of the text. */
  readonly parent: Frame | undefined;
  readonly depth: number;
  /** It is inside a rule that is inside itself. */
  readonly isRecursive: boolean;
}

export interface Position {
  /** The same for positions that have the same ways. */
  readonly key: string;
  /** Those that can take the next byte. */
  readonly ways: readonly Frame[];
  readonly isComplete: boolean;
  /** A token that has no text may come. */
  readonly isFree: boolean;
}

// Ways past these limits are dropped. That leaves the model fewer choices, and never a wrong one.
const MAX_WAYS = 2048;
/** Recursive options that begin alike double the ways at each level. */
const MAX_RECURSIVE_WAYS = 128;
const MAX_FRAMES_FOR_BYTE = 16_384;
const MAX_DEPTH = 512;

/** In units of work, where trying a byte on one way is 1. */
const FRAME_COST = 8;
const NO_ITEMS: Place = [0];

/** Looks only nearby, since a schema's cycles are short. */
function isWithin(rule: number, frame: Frame | undefined): boolean {
  for (let i = 0; frame && i < 32; i++, frame = frame.parent) if (frame.rule === rule) return true;
  return false;
}

export class Parser {
  readonly #grammar: Grammar;
  readonly #work: Work;
  /** By rule, and by automaton. Each is made when it is first needed. */
  readonly #readers = new Map<number, Reader>();
  readonly #states = new Map<number, States>();
  readonly #frames = new Map<string, Frame>();
  #lastId = 0;

  constructor(grammar: Grammar, work: Work) {
    this.#grammar = grammar;
    this.#work = work;
  }

  /** How many frames it remembers. */
  get size(): number {
    return this.#frames.size;
  }

  /** Positions stay valid. */
  forget(): void {
    this.#frames.clear();
  }

  start(): Position {
    return this.#spread([this.#enter(0, undefined)]);
  }

  /** Undefined if the byte does not fit. */
  next({ ways }: Position, byte: number, isOfName: boolean): Position | undefined {
    const moved: Frame[] = [];
    this.#work.spend(ways.length);
    for (const { rule, place, parent } of ways) {
      const reader = this.#readerOf(rule)!;
      const next = isOfName && !reader.takesNames ? undefined : reader.next(place, byte);
      if (next) moved.push(this.#frame(rule, next, parent));
    }
    return moved.length > 0 ? this.#spread(moved.reverse()) : undefined;
  }

  /** Enters and leaves rules, as far as that takes no byte. */
  #spread(pending: (Frame | undefined)[]): Position {
    const seen = new Set<Frame | undefined>();
    const ways: Frame[] = [];
    let recursiveWays = 0;
    while (pending.length > 0 && seen.size < MAX_FRAMES_FOR_BYTE) {
      const frame = pending.pop();
      if (seen.has(frame)) continue;
      seen.add(frame);
      if (!frame || frame.depth > MAX_DEPTH) continue;
      this.#work.spend(1);
      const reader = this.#readerOf(frame.rule);
      if (!reader) this.#open(frame, pending);
      else if (reader.canEnd(frame.place)) pending.push(frame.parent);
      if (!reader || ways.length === MAX_WAYS) continue;
      if (!frame.isRecursive || recursiveWays++ < MAX_RECURSIVE_WAYS) ways.push(frame);
    }
    const isComplete = seen.has(undefined);
    const isFree = ways.some(({ rule, place }) => this.#readerOf(rule)!.isFree?.(place));
    return { key: `${isComplete} ${ways.map(({ id }) => id).join()}`, ways, isComplete, isFree };
  }

  /** Adds what can come next in a rule that is made of others. */
  #open({ rule: index, place, parent }: Frame, pending: (Frame | undefined)[]): void {
    const rule = this.#grammar.rules[index]!;
    const begun = place[0] as number;
    if (rule.kind === 'choice') {
      for (const item of rule.items.toReversed()) pending.push(this.#enter(item, parent));
    } else if (rule.kind === 'sequence') {
      const rest = begun + 1 < rule.items.length ? this.#frame(index, [begun + 1], parent) : parent;
      pending.push(rule.items.length > 0 ? this.#enter(rule.items[begun]!, rest) : parent);
    } else if (rule.kind === 'repeat') {
      const { item, min, max } = rule;
      // Without a maximum, all counts from the minimum on are alike.
      const again = this.#frame(index, [Math.min(begun + 1, max ?? min)], parent);
      if (begun < (max ?? Infinity)) pending.push(this.#enter(item, again));
      if (begun >= min) pending.push(parent);
    }
  }

  #enter(rule: number, parent: Frame | undefined): Frame {
    return this.#frame(rule, this.#readerOf(rule)?.start ?? NO_ITEMS, parent);
  }

  #frame(rule: number, place: Place, parent: Frame | undefined): Frame {
    this.#work.spend(FRAME_COST);
    const key = `${rule} ${parent?.id} ${place.join()}`;
    let frame = this.#frames.get(key);
    if (!frame) {
      const isRecursive = parent?.isRecursive || isWithin(rule, parent);
      frame = { id: ++this.#lastId, rule, place, parent, depth: (parent?.depth ?? 0) + 1, isRecursive };
      this.#frames.set(key, frame);
    }
    return frame;
  }

  /** Undefined for a rule that is made of others. */
  #readerOf(index: number): Reader | undefined {
    const rule = this.#grammar.rules[index]!;
    let reader = this.#readers.get(index);
    if (reader) return reader;
    if (rule.kind === 'words') reader = new WordsReader(rule.words, rule.named === true);
    else if (rule.kind === 'number') reader = new NumberReader(rule, this.#work);
    else if (rule.kind === 'text') reader = new TextReader(rule, this.#statesOf(rule.automaton));
    if (reader) this.#readers.set(index, reader);
    return reader;
  }

  #statesOf(index: number): States {
    if (!this.#states.has(index)) this.#states.set(index, new States(this.#grammar.automata[index]!, this.#work));
    return this.#states.get(index)!;
  }
}
