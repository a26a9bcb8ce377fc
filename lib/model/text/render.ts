import { randomUUID } from 'node:crypto';
import { SepalError } from '../../errors.js';
import type { JsonObject } from '../checkpoint/files.js';
import { HARMONY, type ReplyFormat } from '../reply/format.js';
import type { ChatMessage, ChatOptions, Tool } from '../types.js';
import { restoreNumbers } from './arguments.js';
import { conversation, type Escape, escapeAll } from './conversation.js';
import { asGeneric, probeTools, type ToolSupport, USER } from './probe.js';
import { strip } from './python.js';
import type { ChatTemplate, ChatTemplates } from './template.js';
import { MISTRAL_THINK, switchTo, Thinking, wantsThoughts } from './thinking.js';

export interface RenderOptions extends ChatOptions {
  /** False ends with the last message, and leaves out the heading of the answer. */
  readonly addGenerationPrompt?: boolean | undefined;
}

export interface Rendered {
  readonly text: string;
  readonly reply: ReplyFormat;
}

/** Put after a message that is to be continued. Its space shows whether the template trims the message. */
const END_MARK = `${randomUUID()} `;

function cutAtMark(text: string): string {
  const at = text.lastIndexOf(END_MARK.trim());
  if (at >= 0) return text.startsWith(END_MARK, at) ? text.slice(0, at) : strip(text.slice(0, at), 'end');
  throw new SepalError('INVALID_ARGUMENT', 'The chat template leaves out the last message, so it cannot be continued');
}

/** Mistral's templates take thoughts as a part of the content. */
function withThoughtPart({ thinking, ...message }: JsonObject): JsonObject {
  if (!thinking) return message;
  return {
    ...message,
    content: [
      { type: 'thinking', thinking },
      { type: 'text', text: message.content },
    ],
  };
}

/** Turns a conversation into the text of a prompt, with one template. */
export class ChatRenderer {
  readonly template: ChatTemplate;
  readonly support: ToolSupport;
  readonly #thinking: Thinking;

  constructor(template: ChatTemplate, support: ToolSupport) {
    this.template = template;
    this.support = support;
    this.#thinking = new Thinking(template);
  }

  render(messages: readonly ChatMessage[], options: RenderOptions = {}, escape: Escape = (text) => text): Rendered {
    const { addGenerationPrompt = true, tools = [] } = options;
    const { tags } = this.#thinking;
    const continues = addGenerationPrompt && Boolean(options.continueLast);
    const turns = conversation(messages, tools, this.support, escape);
    if (continues) turns.messages.at(-1)!.content += END_MARK;
    const given = Object.entries({ ...this.#thinking.variables(options), ...options.templateVariables });
    const variables = {
      ...Object.fromEntries(given.map(([name, value]) => [name, escapeAll(value, escape)])),
      messages: tags === MISTRAL_THINK ? turns.messages.map(withThoughtPart) : turns.messages,
      tools: turns.tools,
      add_generation_prompt: addGenerationPrompt && !continues,
    };
    const render = (changes?: JsonObject): string => restoreNumbers(this.template.render({ ...variables, ...changes }));
    const text = render();
    const calls = tags === HARMONY ? 'harmony' : this.support.calls;
    const result = (whole: string, start: ReplyFormat['start']): Rendered => ({
      text: whole,
      reply: { calls, thought: tags, start },
    });
    if (continues) return result(cutAtMark(text), this.#thinking.resume(messages.at(-1)!.content));
    if (!addGenerationPrompt) return result(text, 'turn');
    const [added, start] = this.#thinking.begin(text, wantsThoughts(options), () => text !== render(switchTo(false)));
    return result(text + added, start);
  }
}

/** Chooses the template and the form of tools for each request. It runs no template until it is asked. */
export class Renderers {
  readonly #templates: ChatTemplates;
  #plain: ChatRenderer | undefined;
  #native: ChatRenderer | undefined;
  #generic: ChatRenderer | undefined;

  constructor(templates: ChatTemplates) {
    this.#templates = templates;
  }

  choose(tools: readonly Tool[] = []): ChatRenderer {
    const { usual, forTools } = this.#templates;
    this.#plain ??= new ChatRenderer(usual, probeTools(usual));
    if (tools.length === 0) return this.#plain;
    this.#native ??= new ChatRenderer(forTools, probeTools(forTools));
    if (this.#native.support.isNative && canList(this.#native, tools)) return this.#native;
    return (this.#generic ??= new ChatRenderer(usual, asGeneric(this.#plain.support)));
  }
}

/** Some templates fail on ordinary schemas, as Hermes's does on a value that may be null. */
function canList(renderer: ChatRenderer, tools: readonly Tool[]): boolean {
  try {
    renderer.render([USER], { tools });
    return true;
  } catch {
    return false;
  }
}
