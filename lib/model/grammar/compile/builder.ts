import { SepalError } from '../../../errors.js';
import { type Automaton, type Grammar, isSmallEnough, itemsOf, MAX_COUNT, type Rule } from '../grammar.js';
import { States } from '../match/states.js';
import { Work } from '../work.js';
import { Language, type Term, TooHard } from './language.js';

// In units of work, each about a tenth of a microsecond.
const MAX_WORK = 2_000_000;
const MAX_WORK_FOR_PATTERN = 400_000;
const MAX_WORK_FOR_ALL_PATTERNS = 1_200_000;
const RULE_COST = 30;

/** An automaton of the grammar. */
export interface Texts {
  readonly index: number;
  readonly states: States;
}

type MakeTerm = (language: Language) => Term;

/** A maximum that no answer can reach is none. */
const counts = (min: number, max: number): { min: number; max?: number } => ({
  min: Math.min(min, MAX_COUNT),
  ...(max < MAX_COUNT && { max }),
});

/** Collects a grammar's rules. Each method gives a rule's index, and equal rules share one. */
export class Builder {
  /** What errors call the part that is being compiled. */
  label = 'The grammar';
  readonly work = new Work(MAX_WORK, () => this.#tooLarge());
  readonly #rules: Rule[] = [];
  readonly #indexes = new Map<string, number>();
  readonly #automata: { automaton: Automaton; states: States }[] = [];
  readonly #texts = new Map<string, Texts | TooHard>();
  #workForPatterns = MAX_WORK_FOR_ALL_PATTERNS;
  readonly nothing = this.#add({ kind: 'choice', items: [] });
  readonly empty = this.#add({ kind: 'sequence', items: [] });

  refuse(problem: string): SepalError {
    return new SepalError('INVALID_ARGUMENT', `${this.label} ${problem}`);
  }

  words(words: readonly string[], named = false): number {
    return words.length > 0 ? this.#add({ kind: 'words', words: [...words], ...(named && { named }) }) : this.nothing;
  }

  sequence(items: readonly number[]): number {
    const kept = items.filter((item) => item !== this.empty);
    return kept.length === 1 ? kept[0]! : this.#add({ kind: 'sequence', items: kept });
  }

  choice(items: readonly number[]): number {
    const kept = [...new Set(items)].filter((item) => item !== this.nothing);
    return kept.length === 1 ? kept[0]! : this.#add({ kind: 'choice', items: kept });
  }

  repeat(item: number, min: number, max: number): number {
    if (min > max) return this.nothing;
    return max === 0 ? this.empty : this.#add({ kind: 'repeat', item, ...counts(min, max) });
  }

  /** A `min` above 0 needs an automaton that can end at any length from there on. */
  text(style: 'plain' | 'json' | 'free', { index, states }: Texts, min = 0, max = Infinity): number {
    if (Math.max(min, states.distance(0)) > Math.min(max, Number.MAX_VALUE)) return this.nothing;
    return this.#add({ kind: 'text', style, automaton: index, ...counts(min, max) });
  }

  number(min: bigint, max: bigint, step: bigint, decimals: number): number {
    return this.#add({ kind: 'number', min: `${min}`, max: `${max}`, step: `${step}`, decimals });
  }

  /** A rule that others can name before `define` has said what it is. */
  declare(): number {
    this.work.spend(RULE_COST);
    return this.#rules.push({ kind: 'choice', items: [] }) - 1;
  }

  define(declared: number, rule: number): void {
    this.#rules[declared] = { kind: 'choice', items: [rule] };
  }

  /** Calls with the same key share an automaton. */
  texts(key: unknown, make: MakeTerm): Texts {
    return this.#remember(key, () => this.#addAutomaton(make, this.work)) as Texts;
  }

  /** As `texts`, for what a schema asks. That has work of its own, so that a pattern can fail and the rest go on. */
  tryTexts(key: unknown, make: MakeTerm): Texts | TooHard {
    return this.#remember(key, () => {
      const units = Math.min(MAX_WORK_FOR_PATTERN, this.#workForPatterns);
      const reason = units < MAX_WORK_FOR_PATTERN ? 'the patterns are too complex together' : 'it is too complex';
      const work = new Work(units, () => new TooHard(reason));
      try {
        return this.#addAutomaton(make, work);
      } catch (error) {
        if (error instanceof TooHard) return error;
        throw error;
      } finally {
        this.#workForPatterns -= units - Math.max(0, work.left);
      }
    });
  }

  /** For each rule, a lower limit on the length of its texts. It is infinite if the rule has none. */
  shortest(): number[] {
    const rules = this.#rules;
    const lengths = rules.map(() => Infinity);
    const users = rules.map((): number[] => []);
    for (const [index, rule] of rules.entries()) for (const item of itemsOf(rule)) users[item]!.push(index);
    const pending = new Set(rules.keys());
    for (const index of pending) {
      pending.delete(index);
      this.work.spend(2 + itemsOf(rules[index]!).length);
      const length = this.#shortestOf(rules[index]!, lengths);
      if (length >= lengths[index]!) continue;
      lengths[index] = length;
      for (const user of users[index]!) pending.add(user);
    }
    return lengths;
  }

  /** Keeps only the rules that `root` reaches. One that has no text becomes `nothing`, so an answer never enters it. */
  finish(root: number, shortest: readonly number[]): Grammar {
    const [kept, keptAutomata] = [new Map<number, number>(), new Map<number, number>()];
    const placeIn = (places: Map<number, number>, index: number): number =>
      places.get(index) ?? places.set(index, places.size).size - 1;
    const keep = (index: number): number => {
      if (shortest[index] === Infinity) return placeIn(kept, this.nothing);
      for (let rule; (rule = this.#rules[index]!).kind === 'choice' && rule.items.length === 1;) index = rule.items[0]!;
      return placeIn(kept, index);
    };
    const rules: Rule[] = [];
    keep(root);
    for (const index of kept.keys()) {
      const rule = this.#rules[index]!;
      if ('items' in rule) rules.push({ ...rule, items: rule.items.map(keep) });
      else if (rule.kind === 'repeat') rules.push({ ...rule, item: keep(rule.item) });
      else rules.push(rule.kind === 'text' ? { ...rule, automaton: placeIn(keptAutomata, rule.automaton) } : rule);
    }
    const grammar = { rules, automata: Array.from(keptAutomata.keys(), (index) => this.#automata[index]!.automaton) };
    if (!isSmallEnough(grammar)) throw this.#tooLarge();
    return grammar;
  }

  #tooLarge(): SepalError {
    return this.refuse('is too large to enforce');
  }

  #shortestOf(rule: Rule, lengths: readonly number[]): number {
    // A length that doubles from rule to rule must not overflow to "no text".
    const capped = (length: number): number => (length === Infinity ? length : Math.min(length, MAX_COUNT));
    switch (rule.kind) {
      case 'words':
        return rule.words.reduce((least, { length }) => Math.min(least, length), Infinity);
      case 'sequence':
        return capped(rule.items.reduce((total, item) => total + lengths[item]!, 0));
      case 'choice':
        return rule.items.reduce((least, item) => Math.min(least, lengths[item]!), Infinity);
      case 'repeat':
        return rule.min === 0 ? 0 : capped(rule.min * lengths[rule.item]!);
      case 'text':
        return Math.max(rule.min, this.#automata[rule.automaton]!.states.distance(0));
      case 'number':
        return 1;
    }
  }

  #add(rule: Rule): number {
    const key = JSON.stringify(rule);
    this.work.spend(RULE_COST + (key.length >> 2));
    if (!this.#indexes.has(key)) this.#indexes.set(key, this.#rules.push(rule) - 1);
    return this.#indexes.get(key)!;
  }

  #remember(key: unknown, make: () => Texts | TooHard): Texts | TooHard {
    const text = JSON.stringify(key);
    this.work.spend(4 + (text.length >> 4));
    if (!this.#texts.has(text)) this.#texts.set(text, make());
    return this.#texts.get(text)!;
  }

  #addAutomaton(make: MakeTerm, work: Work): Texts {
    const language = new Language(work);
    const automaton = language.automaton(make(language));
    const states = new States(automaton, this.work);
    return { index: this.#automata.push({ automaton, states }) - 1, states };
  }
}
