import type { Builder } from './builder.js';
import type { Document, Located } from './document.js';

/** A model can loop in white space, so there is one space at most, or one line break and an indent. */
const SPACE = '^( |\\n[ \\t]*)?$';
const MAX_INDENT = 40;

/** What objects and arrays are made with. */
export class Nesting {
  readonly document: Document;
  readonly builder: Builder;
  /** The rule for a value that fits all of these. */
  readonly value: (schemas: readonly Located[]) => number;
  readonly comma: number;
  readonly colon: number;
  readonly #space: number;

  constructor(document: Document, value: Nesting['value']) {
    const { builder } = document;
    const spaces = builder.texts('space', (language) => language.matching(SPACE));
    this.document = document;
    this.builder = builder;
    this.value = value;
    this.#space = builder.text('plain', spaces, 0, 1 + MAX_INDENT);
    this.comma = builder.sequence([builder.words([',']), this.#space]);
    this.colon = builder.words([':', ': ']);
  }

  enclose([open, close]: '{}' | '[]', content: number, canBeEmpty: boolean): number {
    const { builder } = this;
    const filled = builder.sequence([content, this.#space]);
    const inner = canBeEmpty ? builder.choice([filled, builder.empty]) : filled;
    return builder.sequence([builder.words([open!]), this.#space, inner, builder.words([close!])]);
  }
}
