import { MAX_COUNT, type Rule } from '../grammar.js';
import { isContinuation, spellJson, spellUtf8 } from './characters.js';
import type { Reader } from './reader.js';
import type { States } from './states.js';

type TextRule = Extract<Rule, { kind: 'text' }>;

/**
 * Inside a character, `begun` is its bytes so far. Once the rest of them cannot matter, the character counts as read
 * and they are only `skipped`, so that thousands of characters share their places.
 */
type TextPlace = readonly [state: number, length: number, skipped: number, begun: string];

export class TextReader implements Reader<TextPlace> {
  readonly start: TextPlace = [0, 0, 0, ''];
  readonly takesNames: boolean;
  readonly #rule: TextRule;
  readonly #states: States;

  constructor(rule: TextRule, states: States) {
    this.takesNames = rule.style === 'free';
    this.#rule = rule;
    this.#states = states;
  }

  next([state, length, skipped, begun]: TextPlace, byte: number): TextPlace | undefined {
    if (skipped > 0) return isContinuation(byte) ? [state, length, skipped - 1, ''] : undefined;
    const { style, min, max } = this.#rule;
    const bytes = begun + String.fromCharCode(byte);
    const { ranges, missing } = style === 'json' ? spellJson(bytes) : spellUtf8(bytes);
    let targets: number[] = [];
    for (const [first, last] of ranges) targets = targets.concat(this.#states.targets(state, first, last));
    if (!targets.some((target) => length + this.#states.distance(target) < (max ?? MAX_COUNT))) return undefined;
    if (missing === undefined || targets.some((target) => target !== targets[0])) return [state, length, 0, bytes];
    // Without a maximum, all lengths from the minimum on are alike.
    return [targets[0]!, Math.min(length + 1, max ?? min), missing, ''];
  }

  canEnd([state, length, skipped, begun]: TextPlace): boolean {
    return skipped === 0 && begun === '' && length >= this.#rule.min && this.#states.distance(state) === 0;
  }

  isFree([, , skipped, begun]: TextPlace): boolean {
    return this.takesNames && skipped === 0 && begun === '';
  }
}
