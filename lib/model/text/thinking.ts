// Whether a model thinks, how it marks its thoughts, and how a request turns them on or off.
import { SepalError, show } from '../../errors.js';
import type { JsonObject } from '../checkpoint/files.js';
import { HARMONY, type ReplyFormat, type ThoughtTags } from '../reply/format.js';
import type { ChatOptions } from '../types.js';
import { tryRender, USER } from './probe.js';
import type { ChatTemplate } from './template.js';

const THINK = { open: '<think>', close: '</think>' };
export const MISTRAL_THINK = { open: '[THINK]', close: '[/THINK]' };

/** A template has the first of these whose sign is in its source. */
const TAGS: readonly (readonly [sign: string, tags: ThoughtTags])[] = [
  [HARMONY.open, HARMONY],
  ['<response></response>', { ...THINK, answer: { opens: ['<response>'], close: '</response>' } }],
  ...[
    THINK,
    MISTRAL_THINK,
    { open: '<seed:think>', close: '</seed:think>' },
    { open: '<mm:think>', close: '</mm:think>' },
    { open: '<|channel>thought', close: '<channel|>' },
    { open: '<|inner_prefix|>', close: '<|inner_suffix|>' },
    { open: '<|START_THINKING|>', close: '<|END_THINKING|>' },
    { open: 'Here is my thought process:', close: 'Here is my response:' },
  ].map((tags) => [tags.close, tags] as const),
];

/** Templates know the switch by one of two names. */
export const switchTo = (on: boolean): JsonObject => ({ enable_thinking: on, thinking: on });

const refusal = (message: string): SepalError => new SepalError('INVALID_ARGUMENT', message);

/** True or false if the request asks for thoughts or for none. */
export function wantsThoughts({ reasoningEffort, templateVariables = {} }: ChatOptions): boolean | undefined {
  const { enable_thinking: enable, thinking } = templateVariables;
  const wishes = [enable, thinking, reasoningEffort && reasoningEffort !== 'none'];
  const [wish, opposite] = new Set(wishes.filter((each) => typeof each === 'boolean'));
  if (opposite === undefined) return wish;
  throw refusal('The reasoning effort and the template variables turn thinking both on and off');
}

export class Thinking {
  readonly tags: ThoughtTags | undefined;
  readonly #hasSwitch: boolean;
  /** Perhaps in tags that Sepal does not know. */
  readonly #thinks: boolean;

  constructor(template: ChatTemplate) {
    const render = (on: boolean): string => tryRender(template, { messages: [USER], ...switchTo(on) });
    this.tags = TAGS.find(([sign]) => template.source.includes(sign))?.[1];
    this.#hasSwitch = render(true) !== render(false);
    this.#thinks = Boolean(this.tags) || this.#hasSwitch || /reasoning_(effort|content)/.test(template.source);
  }

  /** Refuses an effort that the model cannot make. A variable is the template's to use or not. */
  variables(options: ChatOptions): JsonObject {
    const { reasoningEffort: effort } = options;
    const on = wantsThoughts(options);
    if (on === undefined) return {};
    if (on && effort && !this.#thinks) {
      throw refusal(`This model does not think, so its reasoning effort can only be "none", not ${show(effort)}`);
    }
    if (!on && effort && this.#thinks && !this.#hasSwitch && !this.tags) {
      throw refusal("This model's thinking cannot be turned off, since its chat template has no switch for it");
    }
    const level = on ? effort : this.tags === HARMONY ? 'low' : undefined;
    return { ...switchTo(on), ...(level && { reasoning_effort: level }) };
  }

  /**
   * Where `prompt` leaves the model, after adding what the template's switch did not. `isSwitched` says whether the
   * switch made a difference to this prompt.
   */
  begin(prompt: string, on: boolean | undefined, isSwitched: () => boolean): [added: string, ReplyFormat['start']] {
    const { tags } = this;
    if (!tags) return ['', 'answer'];
    if (tags === HARMONY) return on === false ? [tags.open + tags.close, 'answer'] : ['', 'turn'];
    const end = prompt.trimEnd();
    const closing = tags === THINK ? `\n${tags.close}\n\n` : tags.close;
    const opening = tags === THINK ? `${tags.open}\n` : tags.open;
    if (end.endsWith(tags.open)) return on === false ? [closing, 'answer'] : ['', 'thought'];
    if (end.endsWith(tags.close)) return ['', 'answer'];
    if (on === false) return [this.#hasSwitch ? '' : opening + closing, 'answer'];
    return on && !isSwitched() ? [opening, 'thought'] : ['', 'turn'];
  }

  /** Where the content of a continued message leaves the model. */
  resume(content: string): ReplyFormat['start'] {
    const { tags } = this;
    return tags && content.lastIndexOf(tags.open) > content.lastIndexOf(tags.close) ? 'thought' : 'text';
  }
}
