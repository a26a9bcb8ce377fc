// Only the chat template may write control tokens, such as the end of a turn. In a message, their names are text.
import { tryRender } from './probe.js';
import type { ChatTemplate } from './template.js';
import type { Vocabulary } from './vocabulary.js';

/** A noncharacter. With the private-use character after it, it stands for one escaped character. */
const MARK = '\ufdd0';
const FIRST_STAND_IN = 0xe000;
const ESCAPED = /\ufdd0([\ue000-\uf8ff])/g;
/** Small and full-width forms, which some tokenizers turn into ASCII. */
const VARIANT_FORMS = Array.from({ length: 0x1e0 }, (_, i) => String.fromCharCode(0xfe10 + i));

/** Matches the longest of `words`, as the tokenizer does. */
export function anyOf(words: readonly string[]): RegExp {
  const patterns = words.toSorted((a, b) => b.length - a.length).map((word) => word.replace(/[$-/?[-^{-}]/g, '\\$&'));
  return new RegExp(patterns.join('|') || '(?!)', 'g');
}

export const looksLikeTag = (name: string): boolean => /^[<[].+[>\]]$/.test(name);

/** What templates take beside `user`. */
const ROLES = 'system developer root assistant model tool tool_results function ipython observation environment';
/** Templates write these too, but they are part of an answer, and come back in the messages that quote it. */
const REASONING_TAG = /(?<![a-z])(think|thinking|thought|reasoning)(?![a-z])/i;

/**
 * Conversations with every kind of turn, in each place that a template may want it. Some models, such as DeepSeek's,
 * do not mark their turns' tokens special.
 */
export function sampleTurns(template: ChatTemplate): string {
  const places = (role: string): string[][] => [
    [role, 'user'],
    [role, 'user', 'assistant', 'user'],
    ['user', role],
    ['user', role, 'user'],
    ['user', 'assistant', role],
    ['user', 'assistant', role, 'assistant', 'user'],
  ];
  let samples = '';
  for (const roles of [['user'], ...ROLES.split(' ').flatMap(places)]) {
    const messages = roles.map((role) => ({ role, content: 'a' }));
    for (const adds of [false, true]) samples += `${tryRender(template, { messages, add_generation_prompt: adds })}\n`;
  }
  return samples;
}

/** The word in a tag, or in a text that would be one after a template's `<` or `<|`. */
const WORD = /^[<[]?[|｜/]*([^<>[\]|｜]{1,64})[|｜]*(?:[>\]]|$)/;

/** Finds a vocabulary's control tokens, and keeps the caller's text from spelling them. */
export class ControlTokens {
  readonly #vocabulary: Vocabulary;
  readonly #controlIds = new Set<number>();
  readonly #anyControl: RegExp;
  readonly #words: Set<string | undefined>;
  /** Nothing, the mark itself, and the characters that can begin a control token. */
  readonly #openers: string[];
  /** An opener, or another added token that begins with one. Those stay whole: templates look for `</think>`. */
  readonly #escapable: RegExp;

  /** `samples` has what the template writes. Its added tags are control tokens, beside the special ones. */
  constructor(vocabulary: Vocabulary, samples: string) {
    const { added, namedIds, unknownIds } = vocabulary;
    const controls = new Set<string>();
    const others: string[] = [];
    for (const [id, { content, special }] of added) {
      const isTag = looksLikeTag(content);
      const isTurn = isTag && !REASONING_TAG.test(content) && samples.includes(content);
      if (special || isTurn || (isTag && namedIds.includes(id))) controls.add(content);
      else others.push(content);
      // The unknown token is how the tokenizer spells text that it lacks.
      if (controls.has(content) && !unknownIds.includes(id)) this.#controlIds.add(id);
    }
    const firsts = new Set([...controls].map((name) => Array.from(name)[0]!));
    this.#vocabulary = vocabulary;
    this.#anyControl = anyOf([...controls]);
    this.#words = new Set([...controls].flatMap((name) => WORD.exec(name)?.[1] ?? []));
    this.#openers = ['', MARK, ...firsts, ...VARIANT_FORMS.filter((form) => firsts.has(form.normalize('NFKC')))];
    const isHarmless = (name: string): boolean => ![...controls].some((control) => control.startsWith(name));
    this.#escapable = anyOf([
      ...this.#openers.slice(1),
      ...others.filter((name) => firsts.has(name[0]!) && isHarmless(name)),
    ]);
  }

  /**
   * The template is rendered twice: as transformers would, and with no message able to spell a control token. Comparing
   * the two also catches a name that comes together only in the template, from two messages or by its own edits.
   */
  encode(text: string, escaped: string, maxTokens: number): number[] {
    const vocabulary = this.#vocabulary;
    const isControl = (id: number): boolean => this.#controlIds.has(id);
    const written = escaped.match(this.#anyControl) ?? [];
    if (written.join() === (text.match(this.#anyControl) ?? []).join()) {
      const ids = vocabulary.encode(text, maxTokens);
      // The tokenizer's normaliser may yet have made one.
      if (ids.filter(isControl).length <= written.length) return ids;
    }
    const restore = (section: string): string =>
      section.replace(ESCAPED, (_, code: string) => this.#openers[code.charCodeAt(0) - FIRST_STAND_IN]!);
    return vocabulary.encodeEscaped(escaped, restore, isControl, maxTokens);
  }

  escape(text: string): string {
    const standIn = (index: number): string => MARK + String.fromCharCode(FIRST_STAND_IN + index);
    const escaped = text.replace(this.#escapable, (found) => {
      const index = this.#openers.indexOf(found);
      return index < 0 ? found : standIn(index);
    });
    // Some templates make a tag of each key of a schema.
    return this.#words.has(WORD.exec(escaped)?.[1]) ? standIn(0) + escaped : escaped;
  }
}
