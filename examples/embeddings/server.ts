// Embeds texts with sentence-transformers/all-MiniLM-L6-v2, which it downloads to ~/.cache/sepal-examples (90 MB).
// Handlers tokenize, and one processor runs the texts of all requests in batches.
//   node dist/examples/embeddings/server.js [PORT]
//   curl http://127.0.0.1:8080/embed --json '{"texts": ["A cat sleeps.", "A kitten naps."]}'
import Fastify from 'fastify';
import { HandlerPool } from 'sepal';
import { download } from './download.js';

const [model, ...tokenizer] = await Promise.all(
  ['onnx/model.onnx', 'tokenizer.json', 'tokenizer_config.json'].map(download),
);

const pool = await HandlerPool.start<string[], number[][]>({
  handler: new URL('./handler.js', import.meta.url),
  messages: 'values',
  data: tokenizer,
  processor: { module: new URL('./processor.js', import.meta.url), data: model, maxBatchCost: 1024 },
});

const texts = { type: 'array', maxItems: 256, items: { type: 'string', maxLength: 10_000 } };
const schema = { body: { type: 'object', required: ['texts'], properties: { texts } } };

// Fastify answers an error of the pool with that error's `status`, such as 429 when the processor is overloaded.
const server = Fastify().post<{ Body: { texts: string[] } }>('/embed', { schema }, async (request, reply) => {
  const gone = new AbortController();
  reply.raw.once('close', () => gone.abort()); // A client that leaves cancels its tasks.
  await using session = await pool.open({ signal: gone.signal });
  return { embeddings: await session.ask(request.body.texts) };
});

console.log(`listening ${await server.listen({ host: '127.0.0.1', port: Number(process.argv[2] ?? 8080) })}`);

for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void server.close().then(() => pool.close()));
