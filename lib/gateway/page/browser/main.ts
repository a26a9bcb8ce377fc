// The page's entry point. It owns the chat, the polling and the controls.
import type { GatewayStatus } from '../status.js';
import { ChatView } from './chat-view.js';
import { byId, update } from './dom.js';
import { call, Failure } from './http.js';
import { ChatRequest } from './request.js';
import { drawSwarm } from './swarm-view.js';
import { Swarm } from './swarm.js';
import { load, newTurn, save } from './turns.js';
import { type Element, type TextArea, window } from './window.js';

const POLL_MS = 1000;
/** The gateway gives its status within a second, whatever its nodes do. */
const POLL_TIMEOUT_MS = 3000;

const box = byId('prompt') as TextArea;
const swarm = new Swarm();
const view = new ChatView();
const { turns, draft } = load();
let running: ChatRequest | undefined;
let isDrawDue = false;

function drawChat(): void {
  isDrawDue = false;
  view.draw(turns, running && holdUp(running));
  byId('send').toggleAttribute('disabled', running !== undefined);
  byId('clear').toggleAttribute('disabled', running !== undefined);
  byId('stop').toggleAttribute('disabled', running === undefined);
}

function drawChatSoon(): void {
  if (!isDrawDue) window.requestAnimationFrame(drawChat);
  isDrawDue = true;
}

function holdUp({ progress }: ChatRequest): string | undefined {
  const isLooking = progress?.moves.at(-1)?.to.length === 0 && !swarm.failure;
  return isLooking ? 'Looking for another node. You can wait, or press Stop.' : swarm.holdUp(progress?.route ?? []);
}

function keep(): void {
  const isSaved = save({ turns, draft: box.value });
  update(byId('storage'), isSaved ? '' : 'The browser cannot store this chat, so a reload will lose some of it.');
}

/** A control was used. Focus moves only then, and so never takes a selection away. */
function acted(): void {
  drawChat();
  keep();
  box.focus({ preventScroll: true });
}

async function ask(question: string): Promise<void> {
  turns.push(newTurn(question));
  const request = (running = new ChatRequest(turns, drawChatSoon));
  acted();
  await request.run();
  running = undefined;
  drawChat();
  keep();
  // It may have moved since the last poll.
  await poll(request);
}

async function poll(request: ChatRequest | undefined): Promise<void> {
  try {
    const path = request?.id ? `status?request=${request.id}` : 'status';
    const status = (await (await call(path, AbortSignal.timeout(POLL_TIMEOUT_MS))).json()) as GatewayStatus;
    swarm.take(status);
    if (request && status.request) request.follow(status.request, swarm);
  } catch (error) {
    const silent = 'The gateway does not answer. Check its process, and your connection.';
    swarm.failure = error instanceof Failure ? error.message : silent;
  }
  drawSwarm(swarm);
  drawChatSoon();
}

function send(): void {
  const question = box.value.trim();
  if (running || !question) return;
  box.value = '';
  void ask(question);
}

byId('form').addEventListener('submit', (event) => {
  event.preventDefault();
  send();
});
box.addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
byId('stop').addEventListener('click', () => {
  running?.stop();
  acted();
});
byId('clear').addEventListener('click', () => {
  turns.length = 0;
  acted();
});
byId('messages').addEventListener('click', ({ target }) => {
  const action = (target as Element).getAttribute('data-action');
  if (!action || running) return;
  const { question } = turns.pop()!;
  if (action === 'again') return void ask(question);
  box.value = box.value ? `${question}\n\n${box.value}` : question;
  acted();
});
window.addEventListener('beforeunload', () => {
  if (running) running.isPageLeaving = true;
});
window.addEventListener('pagehide', keep);
window.addEventListener('visibilitychange', () => {
  // A phone may discard a hidden tab with no further event.
  keep();
  drawSwarm(swarm);
});

box.value ||= draft;
drawChat();
for (;;) {
  if (!window.document.hidden || running) await poll(running);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
