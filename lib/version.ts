import { createRequire } from 'node:module';

export const { version: VERSION } = createRequire(import.meta.url)('sepal/package.json') as { version: string };
