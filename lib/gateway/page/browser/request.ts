import type { RequestStatus } from '../status.js';
import { call, type ErrorFields, Failure, failureOf, lines } from './http.js';
import type { Swarm } from './swarm.js';
import { messagesOf, PAGE_LEFT, type Turn } from './turns.js';

/** Low, because small models ramble at their own default. */
const TEMPERATURE = 0.3;
/** A stop ends the stream with its counts. A gateway that does not manage that in time is cut off. */
const STOP_WAIT_MS = 1000;
/** Text that came within less than this came in one go, and tells nothing of the speed. */
const MIN_TIMED_MS = 50;
const LOST = 'The connection to the gateway was lost. Check that it is running, and send the question again.';
const READING = 'Reading the question';

interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
}

interface Chunk {
  id: string;
  error?: ErrorFields;
  choices: { delta: { content?: string | null; reasoning_content?: string | null }; finish_reason: string | null }[];
  usage?: Usage | null;
}

/** Streams the answer to a chat's last question into its turn. */
export class ChatRequest {
  /** The gateway's, once it has taken the request. */
  id: string | undefined;
  /** As the last poll found it. */
  progress: RequestStatus | undefined;
  /** A reload breaks the stream while the page still runs, and that is no fault of the gateway's. */
  isPageLeaving = false;
  readonly #turn: Turn;
  readonly #turns: readonly Turn[];
  readonly #changed: () => void;
  readonly #leave = new AbortController();
  readonly #startMs = performance.now();
  #firstTextMs: number | undefined;
  #lastTextMs = 0;
  #finishReason: string | undefined;
  #isStopped = false;

  constructor(turns: readonly Turn[], changed: () => void) {
    this.#turn = turns.at(-1)!;
    this.#turns = turns;
    this.#changed = changed;
  }

  /** It never rejects: the turn says how it ended. */
  async run(): Promise<void> {
    const turn = this.#turn;
    try {
      await this.#read();
      turn.state = this.#isStopped ? 'stopped' : 'whole';
      turn.note = '';
    } catch (error) {
      const why = this.isPageLeaving ? PAGE_LEFT : error instanceof Failure ? error.message : LOST;
      turn.state = this.#isStopped ? 'stopped' : 'failed';
      turn.note = this.#isStopped ? '' : why;
    }
    this.#leave.abort();
  }

  follow(progress: RequestStatus, swarm: Swarm): void {
    const turn = this.#turn;
    this.progress = progress;
    turn.moves = progress.moves.map((move) => swarm.showMove(move));
    // The stream does not tell when a request leaves the queue.
    if (turn.note.startsWith('Queued') && progress.route.length > 0) turn.note = READING;
  }

  stop(): void {
    const cutOff = (): void => this.#leave.abort();
    this.#isStopped = true;
    if (!this.id) return cutOff();
    setTimeout(cutOff, STOP_WAIT_MS);
    call(`v1/requests/${this.id}/stop`, this.#leave.signal, {}).catch(cutOff);
  }

  async #read(): Promise<void> {
    const { signal } = this.#leave;
    const { data } = (await (await call('v1/models', signal)).json()) as { data: [{ id: string }] };
    const body = { model: data[0].id, messages: messagesOf(this.#turns), temperature: TEMPERATURE };
    const streaming = { stream: true, stream_options: { include_usage: true } };
    for await (const line of lines(await call('v1/chat/completions', signal, { ...body, ...streaming }))) {
      if (line === 'data: [DONE]') break;
      if (line.startsWith(': queued')) this.#turn.note = `Queued${line.slice(': queued'.length)}`;
      if (line.startsWith('data: ')) this.#take(JSON.parse(line.slice('data: '.length)) as Chunk);
      this.#changed();
    }
    if (!this.#finishReason) throw new Error('The stream ended early');
    if (this.#finishReason === 'length') {
      throw new Failure(
        'The chat has filled the context that the model and its nodes have room for. Start a new chat.',
      );
    }
  }

  #take({ id, error, choices, usage }: Chunk): void {
    const turn = this.#turn;
    if (error) throw failureOf(error);
    if (!this.id) turn.note = READING;
    this.id = id;
    const { delta, finish_reason: reason } = choices[0] ?? {};
    if (reason) this.#finishReason = reason;
    if (usage) turn.figures = this.#figures(usage);
    if (!delta?.content && !delta?.reasoning_content) return;
    turn.thoughts += delta.reasoning_content ?? '';
    turn.answer += delta.content ?? '';
    turn.note = '';
    this.#lastTextMs = performance.now();
    this.#firstTextMs ??= this.#lastTextMs;
  }

  #figures({ completion_tokens: tokens, prompt_tokens: prompt, prompt_tokens_details: details }: Usage): string {
    if (this.#firstTextMs === undefined) return '';
    const spanMs = this.#lastTextMs - this.#firstTextMs;
    return [
      tokens === 1 ? '1 token' : `${tokens} tokens`,
      ...(spanMs < MIN_TIMED_MS ? [] : [`${((1000 * (tokens - 1)) / spanMs).toFixed(1)} tokens/s`]),
      `began after ${((this.#firstTextMs - this.#startMs) / 1000).toFixed(1)} s`,
      `${details.cached_tokens} of ${prompt} prompt tokens reused`,
    ].join(' · ');
  }
}
