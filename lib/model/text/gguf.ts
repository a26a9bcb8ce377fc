// The tokenizer of a GGUF. Control tokens are found here, and libllama encodes the text between them.
import { join } from 'node:path';
import { SepalError } from '../../errors.js';
import type { VocabularyTable } from '../engine/vocabulary.js';
import type { Checkpoint } from '../types.js';
import { anyOf, looksLikeTag } from './controls.js';
import { chatTemplates } from './template.js';
import { tokensOf, type Vocabulary } from './vocabulary.js';
import { type Encode, encodeInWindows } from './windows.js';

/** A noncharacter, which merges with nothing. Put first, it takes the space that SentencePiece puts before a text. */
const BUFFER = '\ufdd1';

export function ggufVocabulary(
  { folder, gguf, config }: Checkpoint,
  table: VocabularyTable,
  tokenize: (text: string) => number[],
): Vocabulary {
  const { added, before, after, padsStart } = table;
  const tokens = tokensOf(table);
  const path = join(folder, gguf!.header.file);
  const sourceOf = (suffix: string): unknown => gguf!.keys[`tokenizer.chat_template${suffix}`]?.value;
  const tags = [...added].filter(([, { content, special }]) => special || looksLikeTag(content));
  const idOf = new Map(tags.map(([id, { content }]) => [content, id]));
  const anyTag = anyOf([...idOf.keys()]);
  const bufferIds = tokenize(BUFFER).length;
  const encodeShort: Encode = (text, continues) =>
    continues && padsStart ? tokenize(BUFFER + text).slice(bufferIds) : tokenize(text);

  function encode(text: string, maxTokens: number, encodeSection: (section: string) => Iterable<number[]>): number[] {
    const ids: number[] = [];
    const addSection = (section: string): void => {
      const trims = added.get(ids.at(-1)!)?.trims;
      for (const more of encodeSection(trims ? section.replace(/^[ \t-\r]+/, '') : section)) {
        // The rest could take a minute.
        if (ids.length > maxTokens) throw tooLong(maxTokens, config.contextTokens);
        ids.push(...more);
      }
    };
    let at = 0;
    for (const { 0: name, index } of text.matchAll(anyTag)) {
      addSection(text.slice(at, index));
      ids.push(idOf.get(name)!);
      at = index + name.length;
    }
    addSection(text.slice(at));
    return ids;
  }

  /** libllama always looks for tokens that are not marked special, so their names are cut after one character. */
  function* encodeAsText(text: string, isControl: (id: number) => boolean): Generator<number[]> {
    const cuts = Array.from(text.matchAll(anyTag))
      .filter(([name]) => !added.get(idOf.get(name)!)!.special)
      .map(({ 0: name, index }) => index + Array.from(name)[0]!.length);
    // Merging characters can still arrive at a control token.
    const spell = (id: number): number[] =>
      Array.from(added.get(id)!.content)
        .flatMap((character) => encodeShort(character, true))
        .filter((each) => !isControl(each));
    for (const [i, start] of [0, ...cuts].entries()) {
      for (const ids of encodeInWindows(encodeShort, text.slice(start, cuts[i]), i > 0)) {
        yield ids.flatMap((id) => (isControl(id) ? spell(id) : id));
      }
    }
  }

  const encodePlain = (text: string, maxTokens: number): number[] =>
    encode(text, maxTokens, (each) => encodeInWindows(encodeShort, each, false));
  return {
    ...tokens,
    path,
    namedIds: [...table.endTokenIds, ...Object.values(table.names).flatMap((name) => idOf.get(name) ?? [])],
    unknownIds: tags.flatMap(([id, { isUnknown }]) => (isUnknown ? id : [])),
    templates: chatTemplates(path, path, { default: sourceOf(''), tool_use: sourceOf('.tool_use') }, table.names),
    encode: encodePlain,
    encodeRaw: (text, maxTokens) => [...before, ...encodePlain(text, maxTokens), ...after],
    encodeEscaped: (escaped, restore, isControl, maxTokens) =>
      encode(escaped, maxTokens, (each) => encodeAsText(restore(each), isControl)),
    // As in llama.cpp's server, these are there once, whether or not the template writes them.
    frame: (ids, isWhole) => [
      ...before.filter((id) => id !== ids[0]),
      ...ids,
      ...after.filter((id) => isWhole && id !== ids.at(-1)),
    ],
  };
}

const tooLong = (tokens: number, contextTokens: number): SepalError =>
  new SepalError(
    'CONTEXT_EXCEEDED',
    `A prompt of over ${tokens} tokens leaves no room in a context of ${contextTokens} tokens`,
  );
