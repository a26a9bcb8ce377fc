import { ThreadWorker } from 'poolifier';

export default new ThreadWorker((payload?: Uint8Array) => payload);
