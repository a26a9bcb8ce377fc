// Only the chat template may write control tokens, such as the end of a turn. In a message, their names are text.
import type { ChatMessage } from '../types.js';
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
function renderSamples(render: ChatTemplate): string {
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
    for (const addGenerationPrompt of [false, true]) {
      try {
        samples += `${render(messages, addGenerationPrompt)}\n`;
      } catch {
        // The template refuses a role or an order, or there is no template.
      }
    }
  }
  return samples;
}

/** Turns messages into ids. */
export class ChatEncoder {
  readonly #vocabulary: Vocabulary;
  readonly #controlIds = new Set<number>();
  readonly #anyControl: RegExp;
  /** The characters that can begin a control token, and the mark itself. */
  readonly #openers: string[];
  /** An opener, or another added token that begins with one. Those stay whole: templates look for `</think>`. */
  readonly #escapable: RegExp;

  constructor(vocabulary: Vocabulary) {
    const { added, render, namedIds, unknownIds } = vocabulary;
    const samples = renderSamples(render);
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
    this.#openers = [MARK, ...firsts, ...VARIANT_FORMS.filter((form) => firsts.has(form.normalize('NFKC')))];
    const isHarmless = (name: string): boolean => ![...controls].some((control) => control.startsWith(name));
    this.#escapable = anyOf([...this.#openers, ...others.filter((name) => firsts.has(name[0]!) && isHarmless(name))]);
  }

  /**
   * The template is rendered twice: as transformers would, and with no message able to spell a control token. Comparing
   * the two also catches a name that comes together only in the template, from two messages or by its own edits.
   */
  encode(messages: readonly ChatMessage[], addGenerationPrompt: boolean): number[] {
    const vocabulary = this.#vocabulary;
    const isControl = (id: number): boolean => this.#controlIds.has(id);
    const text = vocabulary.render(messages, addGenerationPrompt);
    const escaped = vocabulary.render(
      messages.map((message) => this.#escapeMessage(message)),
      addGenerationPrompt,
    );
    const written = escaped.match(this.#anyControl) ?? [];
    if (written.join() === (text.match(this.#anyControl) ?? []).join()) {
      const ids = vocabulary.encode(text);
      // The tokenizer's normaliser may yet have made one.
      if (ids.filter(isControl).length <= written.length) return ids;
    }
    const restore = (section: string): string =>
      section.replace(ESCAPED, (_, code: string) => this.#openers[code.charCodeAt(0) - FIRST_STAND_IN]!);
    return vocabulary.encodeEscaped(escaped, restore, isControl);
  }

  #escapeMessage(message: ChatMessage): ChatMessage {
    const escape = (text: string): string =>
      text.replace(this.#escapable, (found) => {
        const index = this.#openers.indexOf(found);
        return index < 0 ? found : MARK + String.fromCharCode(FIRST_STAND_IN + index);
      });
    // Templates compare roles with plain words.
    const role = /^\w+$/.test(message.role) ? message.role : escape(message.role);
    return { ...message, role, content: escape(message.content) };
  }
}
