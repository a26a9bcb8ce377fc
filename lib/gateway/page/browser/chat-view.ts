import { byId, type Child, make, update } from './dom.js';
import { renderMarkdown } from './markdown.js';
import type { Turn } from './turns.js';
import { type Element, window } from './window.js';

/** A reader who is this near the end is at the end. */
const FOLLOW_PIXELS = 8;

function ending({ state, note, answer, thoughts }: Turn): Child[] {
  if (state === 'asking') return note ? [make('small', 'progress', note)] : [];
  if (state === 'stopped') return [make('small', 'ending', 'Stopped.')];
  if (state === 'failed')
    return [make('small', 'ending bad', `${answer || thoughts ? 'Cut off' : 'Not answered'}. ${note}`)];
  return answer ? [] : [make('small', 'ending', 'The model gave an empty answer.')];
}

function turnParts(turn: Turn, isLast: boolean, holdUp: string | undefined): Child[] {
  const { question, thoughts, answer, state, moves, figures } = turn;
  const summary = make('summary', '', state === 'asking' && !answer ? 'Thinking' : 'Thoughts');
  const button = (action: string, text: string): Element => make('button', { 'data-action': action }, text);
  const canRepeat = isLast && state !== 'asking' && (state !== 'whole' || !answer);
  // Each part has its place even while it is empty, so that `update` never takes one for another.
  return [
    make('p', 'user', question),
    make('div', '', ...(thoughts ? [make('details', 'thoughts', summary, renderMarkdown(thoughts))] : [])),
    make('div', 'assistant', renderMarkdown(answer)),
    make(
      'div',
      'notes',
      ...moves.map((move) => make('small', 'move warn', move)),
      ...(holdUp ? [make('small', 'progress warn', holdUp)] : ending(turn)),
      ...(figures ? [make('small', 'figures', figures)] : []),
      ...(canRepeat ? [button('again', 'Send again'), button('edit', 'Edit')] : []),
    ),
  ];
}

export class ChatView {
  readonly #list = byId('messages');
  /** For each turn, its element and what that shows. A long chat is not parsed again for each new token. */
  #drawn: { turn: Turn; element: Element; shown: string }[] = [];
  /** Where the list was left, unless the reader has scrolled up since. A window that shrinks is no such scrolling. */
  #followedTo: number | undefined;

  /** `holdUp` says what the last turn waits for. */
  draw(turns: readonly Turn[], holdUp: string | undefined): void {
    const list = this.#list;
    const isNew = turns.some((turn, i) => turn !== this.#drawn[i]?.turn);
    const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < FOLLOW_PIXELS;
    const follows = isNew || isAtEnd || list.scrollTop >= (this.#followedTo ?? Infinity);
    for (const [i, { turn, element }] of this.#drawn.entries()) if (turn !== turns[i]) list.removeChild(element);
    this.#drawn = turns.map((turn, i) => {
      const old = this.#drawn[i]?.turn === turn ? this.#drawn[i] : undefined;
      const element = old?.element ?? make('div', 'turn');
      const isLast = i === turns.length - 1;
      const waitsFor = isLast ? holdUp : undefined;
      const { answer, thoughts, state, note, moves, figures } = turn;
      const shown = JSON.stringify([answer.length, thoughts.length, state, note, moves, figures, isLast, waitsFor]);
      if (!old) list.append(element);
      if (shown !== old?.shown) update(element, ...turnParts(turn, isLast, waitsFor));
      return { turn, element, shown };
    });
    // Text must not move away under a pointer that is selecting it.
    const isSelecting = !isNew && window.getSelection()?.isCollapsed === false;
    if (follows && !isSelecting) list.scrollTop = list.scrollHeight;
    this.#followedTo = follows ? list.scrollTop : undefined;
  }
}
