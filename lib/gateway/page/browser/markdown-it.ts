// For the types only: at this file's URL, ../files.ts serves the package's own build.
export { default, type Token } from 'markdown-it/browser';
