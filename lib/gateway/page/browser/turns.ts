// A chat as plain data: what is drawn, what a reload keeps, and what the model is sent.
import { window } from './window.js';

const STORAGE_KEY = 'sepal-chat-1';
export const PAGE_LEFT = 'The page was left before the answer was whole.';

/** One question and its answer. */
export interface Turn {
  readonly question: string;
  thoughts: string;
  answer: string;
  state: 'asking' | 'whole' | 'stopped' | 'failed';
  /** While it is asked, what it waits for. After a failure, why, and what to do. */
  note: string;
  /** A sentence for each node that the answer lost. */
  moves: string[];
  /** Its tokens and its speed. */
  figures: string;
}

export interface Saved {
  turns: Turn[];
  /** What was in the box. */
  draft: string;
}

export const newTurn = (question: string): Turn => ({
  question,
  thoughts: '',
  answer: '',
  state: 'asking',
  note: 'Sending',
  moves: [],
  figures: '',
});

/** All that is on the screen but thoughts. Some templates need roles to alternate, so unanswered questions are joined. */
export function messagesOf(turns: readonly Turn[]): { role: string; content: string }[] {
  const messages = [];
  for (const { question, answer } of turns) {
    const last: { role: string; content: string } | undefined = messages.at(-1);
    if (last?.role === 'user') last.content += `\n\n${question}`;
    else messages.push({ role: 'user', content: question });
    if (answer) messages.push({ role: 'assistant', content: answer });
  }
  return messages;
}

/** In the tab's own storage, so that two tabs have two chats. Returns false if that is full or forbidden. */
export function save({ turns, draft }: Saved): boolean {
  const reloaded = { state: 'failed', note: PAGE_LEFT };
  const kept = turns.map((turn) => (turn.state === 'asking' ? { ...turn, ...reloaded } : turn));
  try {
    window.sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ turns: kept, draft }));
    return true;
  } catch {
    return false;
  }
}

export function load(): Saved {
  try {
    const text = window.sessionStorage.getItem(STORAGE_KEY);
    if (text) return JSON.parse(text) as Saved;
  } catch {
    // The next `save` fails too, and the page says so then.
  }
  return { turns: [], draft: '' };
}
