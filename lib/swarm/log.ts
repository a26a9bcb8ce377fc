import { noop } from '../async.js';

/** The part of a pino logger that the swarm uses. Nothing that is logged holds a prompt, a token or a key. */
export type Logger = Record<'debug' | 'info' | 'warn', (fields: object, message: string) => void>;

export const SILENT: Logger = { debug: noop, info: noop, warn: noop };
