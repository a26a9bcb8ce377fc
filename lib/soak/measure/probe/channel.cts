// Messages between the threads of one process. A BroadcastChannel needs no port to be handed over, so it reaches a
// worker at any depth.
import type { FromWorker, ToWorker } from './types.js';
import threads = require('node:worker_threads');

const nameOf = (threadId: number): string => `sepal probe ${threadId}`;

/** The sender closes its end at once, or it would collect what others send to the same thread. */
function send(threadId: number, message: FromWorker | ToWorker): void {
  const channel = new threads.BroadcastChannel(nameOf(threadId));
  channel.postMessage(message);
  channel.close();
}

/** Hands this thread's messages to `handle`. Returns a function that does so at once, without the event loop. */
function receive<Message>(handle: (message: Message) => void): () => void {
  const channel = new threads.BroadcastChannel(nameOf(threads.threadId));
  channel.onmessage = (event): void => handle((event as { data: Message }).data);
  channel.unref();
  return () => {
    for (let next; (next = threads.receiveMessageOnPort(channel as unknown as threads.MessagePort));) {
      handle(next.message as Message);
    }
  };
}

export = { send, receive };
