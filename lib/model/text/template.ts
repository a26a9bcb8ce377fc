import { join } from 'node:path';
import { Template } from '@huggingface/jinja';
import { messageOf, SepalError } from '../../errors.js';
import { type JsonObject, readJson, readText, unsupported } from '../checkpoint/files.js';
import type { ChatMessage } from '../types.js';

/** Renders messages, and with `addGenerationPrompt` goes on to where the assistant's answer begins. */
export type ChatTemplate = (messages: readonly ChatMessage[], addGenerationPrompt: boolean) => string;

interface Source {
  readonly path: string;
  readonly source: string;
}

export const loadTemplate = async (folder: string, config: JsonObject, tokens: JsonObject): Promise<ChatTemplate> =>
  chatTemplate(folder, await findSource(folder, config), tokens);

/**
 * `tokens` are `bos_token` and its kin. A missing or unreadable template fails only when it is used, because raw
 * prompts need none.
 */
export function chatTemplate(place: string, found: Source | undefined, tokens: JsonObject): ChatTemplate {
  let template: Template | undefined;
  return (messages, add_generation_prompt) => {
    if (!found) {
      throw new SepalError('INVALID_ARGUMENT', `The model in ${place} has no chat template. Send a raw prompt (--raw)`);
    }
    try {
      template ??= new Template(found.source);
    } catch (error) {
      throw unsupported(found.path, `has a chat template that cannot be parsed: ${messageOf(error)}`);
    }
    try {
      return template.render({ ...tokens, messages, tools: null, documents: null, add_generation_prompt });
    } catch (cause) {
      // Templates raise for what their model was not trained on, such as roles that do not alternate.
      throw new SepalError('INVALID_ARGUMENT', `The chat template refuses these messages: ${messageOf(cause)}`, {
        cause,
      });
    }
  };
}

/** As in transformers, a file of its own wins over tokenizer_config.json. */
async function findSource(folder: string, config: JsonObject): Promise<Source | undefined> {
  const path = join(folder, 'chat_template.jinja');
  const source = await readText(path);
  if (source !== undefined) return { path, source };

  const file = config.chat_template ? 'tokenizer_config.json' : 'chat_template.json';
  const entry = config.chat_template || (await readJson(join(folder, file)))?.chat_template;
  // A list holds named templates, for tools and the like.
  const chosen: unknown = Array.isArray(entry) ? entry.find((named) => named?.name === 'default')?.template : entry;
  return typeof chosen === 'string' ? { path: join(folder, file), source: chosen } : undefined;
}
