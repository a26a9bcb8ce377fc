export type CallFormat = 'hermes' | 'xml' | 'llama' | 'granite' | 'granite31' | 'mistral' | 'mistralArgs' | 'harmony';

export interface ThoughtTags {
  readonly open: string;
  readonly close: string;
  /** Tags around the text that follows the thoughts. It may have any of `opens`. */
  readonly answer?: { readonly opens: readonly string[]; readonly close: string };
}

/** How a model writes its answer to one prompt. Plain data. */
export interface ReplyFormat {
  readonly calls: CallFormat;
  /** Undefined if the model does not think. */
  readonly thought?: ThoughtTags | undefined;
  /** Where the prompt ends: before any thought, inside one, after them, or inside the text of a continued message. */
  readonly start: 'turn' | 'thought' | 'answer' | 'text';
}

/** What follows a raw prompt. */
export const PLAIN: ReplyFormat = { calls: 'hermes', start: 'answer' };

const NEXT_MESSAGE = '<|end|><|start|>assistant';
export const HARMONY_FINAL = '<|channel|>final<|message|>';
/** Text that comes before a call. */
export const HARMONY_PREAMBLE = '<|channel|>commentary<|message|>';

/** gpt-oss writes its thoughts, its text and its call as messages of their own, each on a named channel. */
export const HARMONY: ThoughtTags = {
  open: '<|channel|>analysis<|message|>',
  close: NEXT_MESSAGE,
  answer: {
    opens: [HARMONY_FINAL, HARMONY_PREAMBLE, '<|channel|>final <|constrain|>json<|message|>'],
    close: NEXT_MESSAGE,
  },
};
