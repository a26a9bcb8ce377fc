export type CallFormat = 'hermes' | 'xml' | 'llama' | 'granite' | 'mistral' | 'mistralArgs' | 'mistralIds' | 'harmony';

export interface ThoughtTags {
  readonly open: string;
  readonly close: string;
}

/** How a model writes its answer to one prompt. Plain data. */
export interface ReplyFormat {
  readonly calls: CallFormat;
  /** Undefined if the model does not think. */
  readonly thought?: ThoughtTags | undefined;
  /** Where the prompt ends: before any thought, inside one, after them, or inside the text of a message. */
  readonly start: 'turn' | 'thought' | 'answer' | 'text';
}

/** What follows a raw prompt. */
export const PLAIN: ReplyFormat = { calls: 'hermes', start: 'text' };
