// Two turns with the official client. Start `sepal serve MODEL --port 8000` first.
// node dist/examples/openai/chat.js [URL]
import OpenAI from 'openai';

const [url = 'http://127.0.0.1:8000'] = process.argv.slice(2);
const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: process.env.SEPAL_API_KEY ?? 'none' });
const model = (await openai.models.list()).data[0]!.id;
const messages: OpenAI.ChatCompletionMessageParam[] = [];

for (const content of ['Name one ocean.', 'How deep is it?']) {
  console.log(`> ${content}`);
  messages.push({ role: 'user', content });
  const { choices, usage } = await openai.chat.completions
    .stream({ model, messages, temperature: 0, max_tokens: 32, stream_options: { include_usage: true } })
    .on('content', (text) => process.stdout.write(text))
    .finalChatCompletion();
  messages.push(choices[0]!.message);
  console.log(`\n(${usage!.prompt_tokens_details!.cached_tokens} of ${usage!.prompt_tokens} prompt tokens reused)`);
}
