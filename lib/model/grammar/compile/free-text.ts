import type { JsonShape } from '../shape.js';
import type { Builder } from './builder.js';
import { Document } from './document.js';
import { type Language, type Term, TooHard } from './language.js';
import { readStringLimits } from './strings.js';

/** Text that holds none of `words`, within the lengths, pattern and format of a string's schema. */
export function freeTextRule(builder: Builder, words: readonly string[], fitting: JsonShape | undefined): number {
  const without = (language: Language): Term => language.not(language.holdingAny(words));
  const any = builder.texts({ words }, without);
  if (!fitting) return builder.text('free', any);

  builder.label = fitting.label;
  const document = new Document(builder, fitting);
  const root = { schema: fitting.json, path: '#' };
  const { parts, choices } = document.demands([root]);
  for (const { part, keyword } of choices) document.leaveToModel(part, keyword, 'the text is not JSON');
  const { patterns, min, max } = readStringLimits(document, parts);
  if (patterns.length === 0 && min === 0) return builder.text('free', any, 0, max);
  const texts = builder.tryTexts({ words, patterns, min }, (language) =>
    language.and([without(language), language.atLeast(min), ...patterns.map((each) => language.matching(each))]),
  );
  if (!(texts instanceof TooHard)) return builder.text('free', texts, min, max);
  document.leaveToModel(root, patterns.length > 0 ? 'pattern' : 'minLength', texts.message);
  return builder.text('free', any, 0, max);
}
