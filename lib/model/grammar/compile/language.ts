// Sets of texts, from patterns and words, and the automaton that reads one. Each state of the automaton is a term:
// what the rest of the text must be. That makes "and", "not" and lookaheads as simple as "or".
import { CharSet, type Concatenation, type Element, JS } from 'refa';
import { messageOf } from '../../../errors.js';
import type { Automaton } from '../grammar.js';
import { LAST_CODE_POINT } from '../match/characters.js';
import { NOWHERE } from '../match/states.js';
import type { Work } from '../work.js';
import { classesOf, rowOf } from './classes.js';

/** A pattern that no automaton is made for. The message says why. */
export class TooHard extends Error {}

/** A place in a pattern. */
type Point =
  | { readonly kind: 'character'; readonly set: CharSet; readonly next: Point }
  | { readonly kind: 'fork'; readonly nexts: Point[] }
  | { readonly kind: 'start'; readonly next: Point }
  | { readonly kind: 'ahead'; readonly inner: Point; readonly negate: boolean; readonly next: Point }
  | { readonly kind: 'matched' };

export interface Term {
  readonly id: number;
  readonly kind: 'character' | 'or' | 'and' | 'not';
  readonly items: readonly Term[];
  readonly point?: Extract<Point, { kind: 'character' }> | undefined;
  readonly takesEmpty: boolean;
  readonly depth: number;
  /** By class of character. */
  readonly after: Term[];
}

const ANY = CharSet.all(LAST_CODE_POINT);
/** Whatever follows. */
const MATCHED: Point = { kind: 'matched' };
const END: Point = {
  kind: 'ahead',
  inner: { kind: 'character', set: ANY, next: MATCHED },
  negate: true,
  next: MATCHED,
};
const MAX_DEPTH = 64;
const MAX_PATTERN_LENGTH = 4096;

function parse(source: string, work: Work): readonly Concatenation[] {
  if (source.length > MAX_PATTERN_LENGTH) throw new TooHard(`it is over ${MAX_PATTERN_LENGTH} characters`);
  // A class of Unicode has hundreds of ranges.
  work.spend(10 * source.length + 2000 * (source.match(/\\p/gi)?.length ?? 0));
  // Other languages let any punctuation be escaped.
  const escaped = source.replace(/\\([^a-zA-Z\d])/gu, (_, mark: string) => `\\u{${mark.codePointAt(0)!.toString(16)}}`);
  if (/\\[1-9k]/.test(escaped)) throw new TooHard('it has a backreference');
  try {
    return JS.Parser.fromLiteral({ source: escaped, flags: 'u' }).parse({ simplify: false }).expression.alternatives;
  } catch (error) {
    throw new TooHard(`it is no regular expression of JavaScript's (${messageOf(error).split(': ').at(-1)})`);
  }
}

/** The parser writes `^` as "no character is behind". */
function isStart({ negate, alternatives }: Extract<Element, { type: 'Assertion' }>): boolean {
  const [only, ...others] = alternatives.flatMap(({ elements }) => elements);
  return negate && others.length === 0 && only?.type === 'CharacterClass' && only.characters.isAll;
}

/** For one automaton: make its term, and then call `automaton` once. */
export class Language {
  readonly #work: Work;
  readonly #sets = new Set([ANY]);
  readonly #letters = new Map<string, CharSet>();
  readonly #terms = new Map<string | Point, Term>();
  readonly #termsAt = new Map<Point, Term>();
  readonly #all: Term;
  readonly #none: Term;

  constructor(work: Work) {
    this.#work = work;
    this.#all = this.#term('and', []);
    this.#none = this.#term('or', []);
  }

  /** As in JSON Schema, it may match anywhere in the text. */
  matching(pattern: string): Term {
    return this.#anywhere(this.#alternatives(parse(pattern, this.#work), MATCHED));
  }

  holdingAny(words: readonly string[]): Term {
    return this.#anywhere({ kind: 'fork', nexts: words.map((word) => this.#word(word, MATCHED)) });
  }

  oneOf(words: readonly string[]): Term {
    return this.#termAt({ kind: 'fork', nexts: words.map((word) => this.#word(word, END)) }, true);
  }

  atLeast(length: number): Term {
    let point: Point = MATCHED;
    for (let i = 0; i < length; i++) point = this.#character(ANY, point);
    return this.#termAt(point, true);
  }

  and(terms: readonly Term[]): Term {
    return this.#join('and', terms);
  }

  not(term: Term): Term {
    if (term === this.#all || term === this.#none) return term === this.#all ? this.#none : this.#all;
    return term.kind === 'not' ? term.items[0]! : this.#term('not', [term]);
  }

  automaton(start: Term): Automaton {
    const { starts, classes, samples } = classesOf(this.#sets, this.#work);
    const states = new Map([[start, 0]]);
    const stateOf = (term: Term): number => {
      if (term === this.#none) return NOWHERE;
      if (!states.has(term)) states.set(term, states.size);
      return states.get(term)!;
    };
    const rows: number[][] = [];
    for (const term of states.keys()) rows.push(rowOf(samples.map((each, i) => stateOf(this.#after(term, i, each)))));
    return { starts, classes, rows, finals: [...states].flatMap(([term, state]) => (term.takesEmpty ? state : [])) };
  }

  #anywhere(point: Point): Term {
    const loop: Point = { kind: 'fork', nexts: [point] };
    loop.nexts.push(this.#character(ANY, loop));
    return this.#termAt(loop, true);
  }

  #character(set: CharSet, next: Point): Point {
    this.#work.spend(1);
    this.#sets.add(set);
    return { kind: 'character', set, next };
  }

  #word(word: string, next: Point): Point {
    this.#work.spend(word.length);
    return Array.from(word).reduceRight((rest, letter) => {
      const set = this.#letters.get(letter) ?? CharSet.fromCharacter(LAST_CODE_POINT, letter.codePointAt(0)!);
      this.#letters.set(letter, set);
      return this.#character(set, rest);
    }, next);
  }

  #alternatives(alternatives: readonly Concatenation[], next: Point): Point {
    this.#work.spend(1 + alternatives.length);
    const nexts = alternatives.map(({ elements }) =>
      elements.reduceRight((rest, element) => this.#element(element, rest), next),
    );
    return { kind: 'fork', nexts };
  }

  #element(element: Element, next: Point): Point {
    if (element.type === 'CharacterClass') return this.#character(element.characters, next);
    if (element.type === 'Alternation') return this.#alternatives(element.alternatives, next);
    if (element.type === 'Quantifier') return this.#repeat(element, next);
    if (element.type === 'Assertion' && element.kind === 'ahead') {
      return { kind: 'ahead', inner: this.#alternatives(element.alternatives, MATCHED), negate: element.negate, next };
    }
    if (element.type === 'Assertion' && isStart(element)) return { kind: 'start', next };
    throw new TooHard('it has a lookbehind or a word boundary');
  }

  #repeat({ alternatives, min, max }: Extract<Element, { type: 'Quantifier' }>, next: Point): Point {
    const loop: Point = { kind: 'fork', nexts: [next] };
    let point: Point = loop;
    if (max === Infinity) loop.nexts.push(this.#alternatives(alternatives, loop));
    else
      for (let i = min; i < max; i++) point = { kind: 'fork', nexts: [next, this.#alternatives(alternatives, point)] };
    for (let i = 0; i < min; i++) point = this.#alternatives(alternatives, point);
    return point;
  }

  /** What the text must be from a place in a pattern on. */
  #termAt(from: Point, isAtStart: boolean, depth = 0): Term {
    const known = isAtStart ? undefined : this.#termsAt.get(from);
    if (known) return known;
    if (depth > MAX_DEPTH) throw new TooHard('it is too complex');
    const terms: Term[] = [];
    const reached = new Set([from]);
    for (const point of reached) {
      this.#work.spend(1);
      if (point.kind === 'fork') for (const next of point.nexts) reached.add(next);
      else if (point.kind === 'character') terms.push(this.#term('character', [], point));
      else if (point.kind === 'matched') terms.push(this.#all);
      else if (point.kind === 'ahead') {
        const inner = this.#termAt(point.inner, isAtStart, depth + 1);
        terms.push(this.and([point.negate ? this.not(inner) : inner, this.#termAt(point.next, isAtStart, depth + 1)]));
      } else if (isAtStart) reached.add(point.next);
    }
    const term = this.#join('or', terms);
    if (!isAtStart) this.#termsAt.set(from, term);
    return term;
  }

  /** What the text must be after a character of this class, which `sample` is one of. */
  #after(term: Term, index: number, sample: number): Term {
    this.#work.spend(1);
    const { kind, point } = term;
    if (kind === 'character') return point!.set.has(sample) ? this.#termAt(point!.next, false) : this.#none;
    if (kind === 'not') return this.not(this.#after(term.items[0]!, index, sample));
    return (term.after[index] ??= this.#join(
      kind,
      term.items.map((item) => this.#after(item, index, sample)),
    ));
  }

  /** Flat, sorted and without repeats, so that equal terms are mostly one object and the states come to an end. */
  #join(kind: 'and' | 'or', terms: readonly Term[]): Term {
    const [decisive, idle] = kind === 'and' ? [this.#none, this.#all] : [this.#all, this.#none];
    if (terms.includes(decisive)) return decisive;
    const others = terms.filter((term) => term !== idle);
    if (others.length < 2) return others[0] ?? idle;
    const items = new Set<Term>();
    for (const term of others) {
      const members = term.kind === kind ? term.items : [term];
      this.#work.spend(members.length);
      for (const member of members) items.add(member);
    }
    const sorted = [...items].sort((a, b) => a.id - b.id);
    return sorted.length === 1 ? sorted[0]! : this.#term(kind, sorted);
  }

  #term(kind: Term['kind'], items: readonly Term[], point?: Term['point']): Term {
    this.#work.spend(4);
    const key = point ?? kind + items.map(({ id }) => id).join();
    let term = this.#terms.get(key);
    if (term) return term;
    const empties = items.filter((item) => item.takesEmpty).length;
    const takesEmpty = kind === 'and' ? empties === items.length : kind === 'not' ? empties === 0 : empties > 0;
    const depth = 1 + items.reduce((most, item) => Math.max(most, item.depth), 0);
    if (depth > MAX_DEPTH) throw new TooHard('it is too complex');
    term = { id: this.#terms.size, kind, items, point, takesEmpty, depth, after: [] };
    this.#terms.set(key, term);
    return term;
  }
}
