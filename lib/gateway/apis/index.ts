import { errorBody } from '../errors.js';
import type { Question } from '../question.js';
import type { Api } from './api.js';
import { chatWriter } from './chat/reply.js';
import { readChat } from './chat/request.js';
import { choicesReply } from './choices-reply.js';
import { completionWriter } from './completions/reply.js';
import { readCompletion } from './completions/request.js';
import type { TokenBytes } from './logprobs.js';
import { messageReply, messagesError } from './messages/reply.js';
import { readMessages } from './messages/request.js';
import type { StoredItems } from './responses/items.js';
import { ResponseReply } from './responses/reply.js';
import { readResponse } from './responses/request.js';

/** Checks that an API's reply takes what its reader gives. */
const define = <Asked extends Question>(api: Api<Asked>): Api => api;

export const MESSAGES_API = define({
  path: '/v1/messages',
  idPrefix: 'msg_',
  read: readMessages,
  reply: messageReply,
  errorBody: messagesError,
});

export const createApis = (bytesOf: TokenBytes, items: StoredItems): Api[] => [
  define({
    path: '/v1/chat/completions',
    idPrefix: 'chatcmpl-',
    read: readChat,
    reply: (answer, question) => choicesReply(answer, question, chatWriter(question, bytesOf)),
    errorBody,
  }),
  define({
    path: '/v1/completions',
    idPrefix: 'cmpl-',
    read: readCompletion,
    reply: (answer, question) => choicesReply(answer, question, completionWriter(question, bytesOf)),
    errorBody,
  }),
  define({
    path: '/v1/responses',
    idPrefix: 'resp_',
    read: (body, checkpoint, caller) => readResponse(body, checkpoint, (id) => items.get(caller, id)),
    reply: (answer, question) => new ResponseReply(answer, question, items, bytesOf),
    errorBody,
  }),
  MESSAGES_API,
];
