// The arguments of a call in Qwen's XML: `<parameter=KEY>`, a value and `</parameter>`, each on a line of its own.
import { isObject, type JsonObject } from '../checkpoint/files.js';
import type { Shape } from '../grammar/shape.js';
import type { Input, Reading, Sink } from './input.js';
import { either, optional, sequence } from './shapes.js';
import { type Alternative, listedValues, propertyOf, sizeOf, typeOf, type XmlSchema } from './xml-schema.js';

const KEY_OPEN = '<parameter=';
const KEY_CLOSE = '>\n';
const VALUE_CLOSE = '\n</parameter>';
const END = '</function>';
/** The templates write these as Python does, and so the models may too. */
const PYTHON_WORDS = new Map<string, boolean | null>([
  ['True', true],
  ['False', false],
  ['None', null],
]);
/** What a JSON grammar could hold a listed string or an object to, and this one cannot. */
const UNENFORCED = `minLength maxLength pattern format minProperties maxProperties patternProperties propertyNames
  dependentRequired dependentSchemas dependencies allOf not if`.split(/\s+/);

export function xmlShape(schema: XmlSchema, strict: boolean): Shape {
  function check(alternative: JsonObject): void {
    const keyword = UNENFORCED.find((each) => each in alternative);
    if (strict && keyword) throw schema.refusal(`has "${keyword}", which cannot be enforced in this model's XML calls`);
  }

  function valueShapes(alternative: Alternative): Shape[] {
    schema.work.spend(sizeOf(alternative));
    const listed = listedValues(alternative)?.filter((value) => typeOf(value) === alternative.type);
    const json = { json: alternative, root: schema.root, label: schema.label, strict };
    if (alternative.type === 'string') {
      if (!listed) return [{ textWithout: [VALUE_CLOSE], fitting: json }];
      check(alternative);
      return listed as string[];
    }
    const words = [...PYTHON_WORDS].filter(
      ([, value]) => typeOf(value) === alternative.type && (listed?.includes(value) ?? true),
    );
    return [json, ...words.map(([word]) => word)];
  }

  function parameter(key: Shape, property: unknown): Shape {
    const value = { anyOf: schema.alternatives(property).flatMap(valueShapes) };
    return sequence(KEY_OPEN, key, KEY_CLOSE, value, `${VALUE_CLOSE}\n`);
  }

  function parameters(object: Alternative): Shape {
    check(object);
    const required = new Set(Array.isArray(object.required) ? (object.required as string[]) : []);
    const keys = new Set([...Object.keys(isObject(object.properties) ? object.properties : {}), ...required]);
    if (!object.properties && keys.size === 0 && object.additionalProperties !== false) {
      return { repeat: parameter({ textWithout: ['>', '\n'] }, object.additionalProperties), min: 0 };
    }
    const allowed = [...keys].filter((key) => propertyOf(object, key) !== false);
    return {
      sequence: allowed.map((key) =>
        (required.has(key) ? sequence : optional)(parameter(key, propertyOf(object, key))),
      ),
    };
  }

  return sequence(either(...schema.objects.map(parameters)), END);
}

/** JSON for a value that need not be a string. It is one only if it reads as none of its other types. */
function toJson(text: string, types: ReadonlySet<string>): string {
  const json = PYTHON_WORDS.has(text) ? String(PYTHON_WORDS.get(text)) : text;
  try {
    const type = typeOf(JSON.parse(json));
    if (type !== 'string' && types.has(type)) return json;
  } catch {
    // It is not JSON.
  }
  return JSON.stringify(text);
}

/** Leaves surrogates alone, so that a piece may end between two. */
const escape = (text: string): string =>
  text.replace(/[^ !#-[\]-\uffff]/g, (each) => JSON.stringify(each).slice(1, -1));

/** Passes on the arguments as JSON. If the text ends early, so does the JSON: nobody should run half a call. */
export function* readXml(input: Input, schema: XmlSchema, sink: Sink): Reading {
  function* readUntil(marker: string, each: Sink): Reading<boolean> {
    return (yield* input.until([marker], each)) !== undefined && input.read(marker.length) !== '';
  }

  sink('{');
  for (let comma = ''; ; comma = ', ') {
    yield* input.space();
    const next = yield* input.take([KEY_OPEN, END]);
    if (next === 1) return sink('}');
    if (input.wasCut) input.read(Infinity);
    let key = '';
    if (next < 0 || !(yield* readUntil(KEY_CLOSE, (text) => (key += text)))) return;
    sink(`${comma}${JSON.stringify(key)}: `);
    const types = schema.typesOf(key);
    if (types.size === 1 && types.has('string')) {
      sink('"');
      if (!(yield* readUntil(VALUE_CLOSE, (text) => sink(escape(text))))) return;
      sink('"');
    } else {
      let value = '';
      if (!(yield* readUntil(VALUE_CLOSE, (text) => (value += text)))) return;
      sink(toJson(value, types));
    }
  }
}
