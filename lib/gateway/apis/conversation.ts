import type { ChatMessage } from '../../model/index.js';

const joined = (a: string | undefined, b: string | undefined): string => (a && b ? `${a}\n\n${b}` : a || b || '');

/**
 * Responses and Messages send a turn in pieces: its thoughts, its text, and each call. A template wants it as one
 * message, so neighbours of one role are joined. Each tool result stays a message of its own.
 */
export function joinTurns(pieces: readonly ChatMessage[]): ChatMessage[] {
  const turns: ChatMessage[][] = [];
  for (const piece of pieces) {
    if (piece.role !== 'tool' && piece.role === turns.at(-1)?.[0]!.role) turns.at(-1)!.push(piece);
    else turns.push([piece]);
  }
  return turns.map((turn) => {
    const reasoning = turn.map((piece) => piece.reasoning).reduce(joined);
    const toolCalls = turn.flatMap((piece) => piece.toolCalls ?? []);
    const { role, toolCallId } = turn[0]!;
    return {
      role,
      content: turn.map((piece) => piece.content).reduce(joined),
      ...(reasoning && { reasoning }),
      ...(toolCalls.length > 0 && { toolCalls }),
      ...(toolCallId !== undefined && { toolCallId }),
    };
  });
}
