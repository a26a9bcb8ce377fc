import { join } from 'node:path';
import { Template } from '@huggingface/jinja';
import { messageOf, SepalError } from '../../errors.js';
import { isObject, type JsonObject, readJson, readText, unsupported } from '../checkpoint/files.js';
import type { ChatMessage } from '../types.js';

/** Renders messages, up to where the assistant's answer begins. */
type ChatTemplate = (messages: readonly ChatMessage[]) => string;

/** A missing or unreadable template fails only when it is used, because raw prompts need none. */
export async function loadTemplate(folder: string, config: JsonObject): Promise<ChatTemplate> {
  const found = await findSource(folder, config);
  const tokens = specialTokens({
    ...(await readJson(join(folder, 'special_tokens_map.json'))),
    ...withoutNulls(config),
  });
  let template: Template | undefined;
  return (messages) => {
    if (!found) {
      throw new SepalError(
        'INVALID_ARGUMENT',
        `The model in ${folder} has no chat template. Send a raw prompt (--raw)`,
      );
    }
    try {
      template ??= new Template(found.source);
    } catch (error) {
      throw unsupported(found.path, `has a chat template that cannot be parsed: ${messageOf(error)}`);
    }
    try {
      return template.render({ ...tokens, messages, tools: null, documents: null, add_generation_prompt: true });
    } catch (cause) {
      // Templates raise for what their model was not trained on, such as roles that do not alternate.
      throw new SepalError('INVALID_ARGUMENT', `The chat template refuses these messages: ${messageOf(cause)}`, {
        cause,
      });
    }
  };
}

/** As in transformers, a file of its own wins over tokenizer_config.json. */
async function findSource(folder: string, config: JsonObject): Promise<{ path: string; source: string } | undefined> {
  const path = join(folder, 'chat_template.jinja');
  const source = await readText(path);
  if (source !== undefined) return { path, source };

  const file = config.chat_template ? 'tokenizer_config.json' : 'chat_template.json';
  const entry = config.chat_template || (await readJson(join(folder, file)))?.chat_template;
  // A list holds named templates, for tools and the like.
  const chosen: unknown = Array.isArray(entry) ? entry.find((named) => named?.name === 'default')?.template : entry;
  return typeof chosen === 'string' ? { path: join(folder, file), source: chosen } : undefined;
}

const withoutNulls = (config: JsonObject): JsonObject =>
  Object.fromEntries(Object.entries(config).filter(([, value]) => value !== null));

/** `bos_token` and its kin. Each is stored as a string, or as an object with `content`. */
function specialTokens(config: JsonObject): JsonObject {
  const entries = Object.entries(config).map(([key, value]) => [key, isObject(value) ? value.content : value] as const);
  return Object.fromEntries(entries.filter(([key, text]) => key.endsWith('_token') && typeof text === 'string'));
}
