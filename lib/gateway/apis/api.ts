// What an HTTP API adds to the gateway: how its body is read, and how an answer is written in its shapes.
import type { SepalError } from '../../errors.js';
import type { Checkpoint } from '../../model/index.js';
import type { Answer } from '../answer.js';
import type { AnswerEvent } from '../choice.js';
import type { Question } from '../question.js';

export type Body = Readonly<Record<string, unknown>>;

/** An object's `type`, if it has one, is also the event's name. */
export type ServerEvent = object | '[DONE]';

/** One answer in an API's shapes. Either `whole` is called, or the others: `start` first, and `end` or `fail` last. */
export interface Reply {
  whole(): object;
  /** Has no text yet, and gives the client the id with which to stop the request. */
  start(): ServerEvent[];
  next(event: AnswerEvent): ServerEvent[];
  end(): ServerEvent[];
  fail(error: SepalError): ServerEvent[];
}

/** `Asked` is a question with what only this API's reply needs. */
export interface Api<Asked extends Question = Question> {
  readonly path: string;
  readonly idPrefix: string;
  read(body: Body, checkpoint: Checkpoint, caller: number): Asked;
  reply(answer: Answer, question: Asked): Reply;
  readonly errorBody: (error: SepalError) => object;
}

export const unixSeconds = (): number => Math.floor(Date.now() / 1000);
