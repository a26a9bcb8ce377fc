/** Text that is already safe to put in a page. Only `markup` makes it. */
class Markup {
  constructor(readonly source: string) {}
}

export type { Markup };

export type Content = Markup | string | number | false | null | undefined | readonly Content[];

function render(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(render).join('');
  if (typeof content !== 'string' && typeof content !== 'number') return '';
  // A character that turns the direction of the text could make one name look like another.
  const visible = String(content).replace(/(?![\t\n\r])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, '\ufffd');
  return visible.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** A template in which every value is text, unless it came from another such template. Absent values leave nothing. */
export const markup = (parts: TemplateStringsArray, ...values: Content[]): Markup =>
  new Markup(parts.map((part, i) => part + render(values[i])).join(''));
