// A choice as a completion's text, after its prompt if that is echoed.
import type { TokenLogprob } from '../../../swarm/index.js';
import type { Choice } from '../../choice.js';
import type { ChoiceWriter } from '../choices-reply.js';
import { type TokenBytes, tokenText } from '../logprobs.js';
import type { CompletionQuestion } from './request.js';

/** A prompt's first token has no log-probability: nothing comes before it. */
type Entry = TokenLogprob | { readonly id: number };

/** How much of a choice has been written. */
interface Written {
  entries: number;
  /** Of the tokens so far, in characters, as OpenAI's `text_offset` counts. */
  offset: number;
}

const countCharacters = (bytes: Uint8Array): number => bytes.filter((byte) => byte >> 6 !== 0b10).length;

export function completionWriter({ prompts, options, echo }: CompletionQuestion, bytesOf: TokenBytes): ChoiceWriter {
  const written: Written[] = [];
  const nameOf = (id: number): string => tokenText(bytesOf(id));

  function promptText({ promptIndex, promptIds }: Choice): string {
    const prompt = prompts[promptIndex];
    return typeof prompt === 'string' ? prompt : Buffer.concat(promptIds.map(bytesOf)).toString();
  }

  /** The token itself is always among its alternatives. */
  function topOf(entry: TokenLogprob): object {
    return Object.fromEntries([...entry.top, entry].map(({ id, logprob }) => [nameOf(id), logprob]));
  }

  function logprobsOf(entries: readonly Entry[], state: Written): object {
    return {
      tokens: entries.map(({ id }) => nameOf(id)),
      token_logprobs: entries.map((entry) => ('logprob' in entry ? entry.logprob : null)),
      top_logprobs: entries.map((entry) => ('logprob' in entry ? topOf(entry) : null)),
      text_offset: entries.map(({ id }) => {
        const { offset } = state;
        state.offset += countCharacters(bytesOf(id));
        return offset;
      }),
    };
  }

  /** `text`, with the log-probabilities that have come since the last call. An end-of-text token has one too. */
  function write(choice: Choice, text: string): object {
    const echoes = echo && !written[choice.index];
    const state = (written[choice.index] ??= { entries: 0, offset: 0 });
    const shown = echoes ? promptText(choice) + text : text;
    if (options.logprobs === undefined) return { text: shown };
    const fresh = choice.logprobs.slice(state.entries);
    state.entries += fresh.length;
    const ofPrompt = echoes ? choice.promptIds.map((id, i) => choice.promptLogprobs[i - 1] ?? { id }) : [];
    return { text: shown, logprobs: logprobsOf([...ofPrompt, ...fresh], state) };
  }

  return {
    objectName: 'text_completion',
    chunkName: 'text_completion',
    empty: { text: '' },
    whole: (choice) => write(choice, choice.parts.map(({ text }) => text.toString()).join('')),
    next(event): object | undefined {
      if (event.type === 'delta') return write(event.choice, event.text);
      return event.type === 'finish' ? write(event.choice, '') : undefined;
    },
  };
}
