import { join } from 'node:path';
import { messageOf, SepalError } from '../../errors.js';
import { type JsonObject, readJson, readText, unsupported } from '../checkpoint/files.js';
import { compileJinja } from './jinja.js';

export interface ChatTemplate {
  readonly source: string;
  /** Takes `messages`, `tools`, `add_generation_prompt` and the like, as transformers gives them. */
  render(variables: JsonObject): string;
}

export interface ChatTemplates {
  readonly usual: ChatTemplate;
  /** For a conversation with tools. Most models have one template for both. */
  readonly forTools: ChatTemplate;
}

/** `sources` has the named templates of the file at `path`. `tokens` are `bos_token` and its kin. */
export function chatTemplates(place: string, path: string, sources: JsonObject, tokens: JsonObject): ChatTemplates {
  const named = (source: unknown): ChatTemplate | undefined =>
    typeof source === 'string' && source ? chatTemplate(path, source, tokens) : undefined;
  const usual = named(sources.default) ?? missingTemplate(place);
  return { usual, forTools: named(sources.tool_use) ?? usual };
}

/** A missing or unreadable template fails only when it is used, because raw prompts need none. */
const missingTemplate = (place: string): ChatTemplate => ({
  source: '',
  render() {
    throw new SepalError('INVALID_ARGUMENT', `The model in ${place} has no chat template. Send a raw prompt (--raw)`);
  },
});

function chatTemplate(path: string, source: string, tokens: JsonObject): ChatTemplate {
  let compiled: ChatTemplate['render'] | undefined;
  function render(variables: JsonObject): string {
    try {
      compiled ??= compileJinja(source);
    } catch (error) {
      throw unsupported(path, `has a chat template that cannot be parsed: ${messageOf(error)}`);
    }
    try {
      return compiled({ ...tokens, tools: null, documents: null, ...variables });
    } catch (cause) {
      // Templates raise for what their model was not trained on, such as roles that do not alternate.
      throw new SepalError('INVALID_ARGUMENT', `The chat template refuses these messages: ${messageOf(cause)}`, {
        cause,
      });
    }
  }
  return { source, render };
}

/** As in transformers, files of their own win over tokenizer_config.json. tool_use.jinja is never downloaded. */
export async function loadTemplates(folder: string, config: JsonObject, tokens: JsonObject): Promise<ChatTemplates> {
  const path = join(folder, 'chat_template.jinja');
  const source = await readText(path);
  if (source !== undefined) {
    const forTools = await readText(join(folder, 'additional_chat_templates', 'tool_use.jinja'));
    return chatTemplates(folder, path, { default: source, tool_use: forTools }, tokens);
  }
  const file = config.chat_template ? 'tokenizer_config.json' : 'chat_template.json';
  const entry = config.chat_template || (await readJson(join(folder, file)))?.chat_template;
  const sources = Array.isArray(entry)
    ? Object.fromEntries(entry.map((named) => [named?.name, named?.template]))
    : { default: entry };
  return chatTemplates(folder, join(folder, file), sources, tokens);
}
