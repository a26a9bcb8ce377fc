import type { ReplyFormat } from '../reply/format.js';
import type { ChatMessage } from '../types.js';
import { ControlTokens, sampleTurns } from './controls.js';
import { GENERIC_TAGS } from './conversation.js';
import { probeTools } from './probe.js';
import { type RenderOptions, Renderers } from './render.js';
import type { Vocabulary } from './vocabulary.js';

export interface Turn {
  readonly ids: number[];
  readonly reply: ReplyFormat;
}

/** Turns messages into ids. */
export class ChatEncoder {
  readonly #vocabulary: Vocabulary;
  readonly #renderers: Renderers;
  #controls: ControlTokens | undefined;
  /** Here the tags of calls are control tokens too. Without tools, a caller may write and read those itself. */
  #controlsWithTools: ControlTokens | undefined;

  constructor(vocabulary: Vocabulary) {
    this.#vocabulary = vocabulary;
    this.#renderers = new Renderers(vocabulary.templates);
  }

  encode(messages: readonly ChatMessage[], options: RenderOptions, maxTokens: number): Turn {
    const renderer = this.#renderers.choose(options.tools);
    const { text, reply } = renderer.render(messages, options);
    const controls = this.#controlTokens(Boolean(options.tools?.length));
    const escaped = renderer.render(messages, options, (each) => controls.escape(each)).text;
    const ids = controls.encode(text, escaped, maxTokens);
    return { ids: this.#vocabulary.frame?.(ids, options.addGenerationPrompt ?? true) ?? ids, reply };
  }

  #controlTokens(hasTools: boolean): ControlTokens {
    const vocabulary = this.#vocabulary;
    const { usual, forTools } = vocabulary.templates;
    if (!hasTools) return (this.#controls ??= new ControlTokens(vocabulary, sampleTurns(usual)));
    return (this.#controlsWithTools ??= new ControlTokens(
      vocabulary,
      sampleTurns(usual) + probeTools(forTools).samples + GENERIC_TAGS,
    ));
  }
}
