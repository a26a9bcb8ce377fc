import { randomUUID } from 'node:crypto';

/** Nobody can guess it, and it has only the characters that every client accepts. */
export const newId = (prefix: string): string => prefix + randomUUID().replaceAll('-', '');
