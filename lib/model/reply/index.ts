export type { ReplyEvent } from './events.js';
export type { ReplyFormat } from './format.js';
export type { ReplyOptions, ToolChoice } from './options.js';
export { ReplyParser } from './parser.js';
export { type ReplyRules, replyRules } from './rules.js';
