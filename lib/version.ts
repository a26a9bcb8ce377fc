import { readFileSync } from 'node:fs';
import { ownFile } from './own-file.js';

const manifest = readFileSync(ownFile('../../package.json'), 'utf8');

export const { version: VERSION } = JSON.parse(manifest) as { version: string };
