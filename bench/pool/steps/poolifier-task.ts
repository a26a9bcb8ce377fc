import { ThreadWorker } from 'poolifier';

export default new ThreadWorker((payload?: unknown) => payload);
