// Schemas as zod and Pydantic emit them, each with values that fit.
import { z } from 'zod';

const Category = z.object({
  name: z.string().max(12),
  get children() {
    return z.array(Category).max(2);
  },
});

const FROM_ZOD = {
  person: [z.object({ name: z.string(), age: z.int().min(0).max(120) }), { name: 'Zoë "Z" 😀\n', age: 120 }],
  review: [
    z.object({
      mood: z.enum(['good', 'goodish', 'bad']),
      score: z.number().gt(0).lt(1),
      tags: z.string().min(2).max(9).array().min(1).max(3),
    }),
    { mood: 'good', score: 0.001, tags: ['ab', '日本語'] },
  ],
  contact: [
    z.object({
      email: z.email(),
      phone: z
        .string()
        .regex(/^\+\d{2} \d{3,6}$/)
        .nullable(),
      site: z.url().optional(),
    }),
    { email: 'a.b@example.com', phone: null },
    { email: 'x@y.org', phone: '+44 1234', site: 'https://example.com:8080/a?b=c%20#d' },
  ],
  event: [
    z.object({ id: z.uuid(), day: z.iso.date(), at: z.iso.datetime(), lasts: z.iso.duration() }),
    { id: '123e4567-e89b-42d3-a456-426614174000', day: '2024-02-29', at: '2000-12-31T23:59:59.5Z', lasts: 'P1DT2H' },
  ],
  category: [Category, { name: 'a', children: [{ name: '', children: [{ name: 'c', children: [] }] }] }],
  shape: [
    z.discriminatedUnion('kind', [
      z.object({ kind: z.literal('circle'), radius: z.number().positive() }),
      z.object({ kind: z.literal('box'), sides: z.tuple([z.int(), z.int().negative()]) }),
    ]),
    { kind: 'circle', radius: 0.5 },
    { kind: 'box', sides: [9007199254740991, -1] },
  ],
  scores: [z.record(z.string().max(8), z.number().multipleOf(0.5).min(-2).max(10)), {}, { a: -1.5, 'b c': 10 }],
  flags: [z.record(z.enum(['read', 'write']), z.boolean()), { read: true, write: false }],
  both: [
    z.intersection(z.object({ code: z.string().startsWith('A').endsWith('z').max(6) }), z.object({ host: z.ipv4() })),
    { code: 'A1z', host: '10.0.255.1' },
  ],
  loose: [
    z.looseObject({ ok: z.boolean(), value: z.union([z.number(), z.null(), z.literal([1, 'one'])]) }),
    { ok: true, value: 6.02e23, more: [{}] },
  ],
};

const model = (title, properties, required = Object.keys(properties)) => ({
  properties,
  required,
  title,
  type: 'object',
});
const optional = (schema) => ({ anyOf: [schema, { type: 'null' }], default: null });
const ref = (name) => ({ $ref: `#/$defs/${name}` });
const text = (maxLength) => ({ type: 'string', maxLength, title: 'Text' });
const pet = (name, own) =>
  model(name, { type: { const: name, default: name, type: 'string' }, ...own }, Object.keys(own));
const sum = (op) => model(op, { left: ref('Term'), op: { const: op }, right: ref('Term') });

const LIKE_PYDANTIC = {
  user: [
    model('User', { id: { type: 'integer', exclusiveMinimum: 0 }, name: text(20), nick: optional(text(8)) }, [
      'id',
      'name',
    ]),
    { id: 1, name: 'A' },
    { id: 77, name: '', nick: null },
  ],
  order: [
    {
      $defs: {
        Item: model('Item', {
          sku: { type: 'string', pattern: '^[A-Z]{3}-\\d{4}$' },
          count: { type: 'integer', minimum: 1, maximum: 99 },
        }),
        State: { enum: ['new', 'paid'], type: 'string' },
      },
      ...model('Order', {
        items: { type: 'array', items: ref('Item'), minItems: 1, maxItems: 3 },
        state: { ...ref('State'), description: 'Now' },
      }),
    },
    { items: [{ sku: 'ABC-0001', count: 99 }], state: 'paid' },
  ],
  list: [
    {
      $defs: { Node: model('Node', { value: { type: 'integer' }, next: optional(ref('Node')) }, ['value']) },
      ...ref('Node'),
    },
    { value: -3, next: { value: 0, next: null } },
  ],
  owner: [
    {
      $defs: {
        cat: pet('cat', { lives: { type: 'integer', minimum: 1, maximum: 9 } }),
        dog: pet('dog', { barks: { type: 'boolean' } }),
      },
      ...model('Owner', { pet: { discriminator: { propertyName: 'type' }, oneOf: [ref('cat'), ref('dog')] } }),
    },
    { pet: { type: 'dog', barks: false } },
  ],
  place: [
    model('Place', {
      at: {
        type: 'array',
        minItems: 2,
        maxItems: 2,
        prefixItems: [
          { type: 'number', minimum: -90, maximum: 90 },
          { type: 'number', minimum: -180, exclusiveMaximum: 180 },
        ],
      },
    }),
    { at: [-90, 179.99999] },
  ],
  stock: [
    model('Stock', {
      counts: {
        type: 'object',
        additionalProperties: { type: 'integer', multipleOf: 5 },
        minProperties: 1,
        maxProperties: 2,
      },
    }),
    { counts: { a: 0, b: -15 } },
  ],
  price: [
    model('Price', {
      amount: { anyOf: [{ type: 'number' }, { type: 'string', pattern: '^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$' }] },
      currency: { allOf: [{ enum: ['EUR', 'USD', 7] }], type: 'string' },
    }),
    { amount: '-.5', currency: 'EUR' },
  ],
  log: [
    model('Log', {
      at: { type: 'string', format: 'date-time' },
      time: { type: 'string', format: 'time' },
      from: { type: 'string', format: 'ipv6' },
      link: { type: 'string', format: 'uri', minLength: 1, maxLength: 40 },
    }),
    { at: '1999-01-31T00:00:00+05:30', time: '12:00:00Z', from: 'fe80::1', link: 'http://localhost/' },
  ],
  term: [
    {
      $defs: { Term: { anyOf: [{ type: 'integer', minimum: 0, maximum: 9 }, sum('+'), sum('*')] } },
      ...model('Formula', { term: ref('Term') }),
    },
    { term: { left: { left: 1, op: '*', right: 2 }, op: '+', right: 3 } },
  ],
  settings: [
    model(
      'Settings',
      {
        names: { type: 'object', patternProperties: { '^x_[a-z]{1,4}$': text(5) } },
        level: { enum: [1, 2, 30], type: 'integer' },
        host: { type: 'string', format: 'hostname' },
      },
      [],
    ),
    {},
    { level: 30 },
    { names: { x_a: 'b' }, host: 'a-b.example' },
  ],
};

export const SCHEMAS = [
  ...Object.entries(FROM_ZOD).map(([name, [type, ...values]]) => ({
    name,
    schema: z.toJSONSchema(type),
    values,
    type,
  })),
  ...Object.entries(LIKE_PYDANTIC).map(([name, [schema, ...values]]) => ({ name, schema, values })),
];
