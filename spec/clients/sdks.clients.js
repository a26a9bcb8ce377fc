// Each client has its default settings, but for a temperature of 0 and no retries, so that a run can be repeated.
import assert from 'node:assert/strict';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { betaZodTool } from '@anthropic-ai/sdk/helpers/beta/zod';
import { zodOutputFormat } from '@anthropic-ai/sdk/helpers/zod';
import { ChatOpenAI } from '@langchain/openai';
import { generateObject, generateText, stepCountIs, streamText, tool } from 'ai';
import { createAgent, tool as langchainTool } from 'langchain';
import OpenAI from 'openai';
import { zodFunction, zodResponseFormat, zodTextFormat } from 'openai/helpers/zod';
import { z } from 'zod';
import { keepForSuite } from '../support/hooks.js';
import { GRANITE, KEY, serveOnTwoNodes } from './support.js';

const CAPITAL = 'What is the capital of France? Answer in one sentence.';
const WEATHER = 'What is the weather in Oslo right now?';
const PERSON = 'Extract the person: Ada Lovelace is 36 years old.';
const Person = z.object({ name: z.string(), age: z.int().min(0).max(130) });
const ADA = { name: 'Ada Lovelace', age: 36 };
const Place = z.object({ city: z.string().describe('The name of the city') });
const named = { name: 'get_weather', description: 'Get the current weather in a city' };

const user = (content) => [{ role: 'user', content }];

/** The nodes' timers belong to the suite around it. */
const describeClient = (title, tests) =>
  describe(title, () => {
    tests();
    after(keepForSuite);
  });

describe('real clients, on Granite through two nodes:', () => {
  const served = serveOnTwoNodes(GRANITE, 'q8_0');
  const common = { model: GRANITE, temperature: 0 };
  let cities;

  beforeEach(() => (cities = []));

  function getWeather({ city }) {
    cities.push(city);
    return '{"temperature_celsius": 17, "sky": "foggy"}';
  }

  /** Only the tool can have told the model this. */
  function checkWeather(text) {
    assert.deepEqual(cities, ['Oslo']);
    assert.match(text, /17/);
  }

  describeClient("OpenAI's SDK", () => {
    const openai = () => new OpenAI({ baseURL: `${served.url}/v1`, apiKey: KEY, maxRetries: 0 });

    for (const stream of [false, true]) {
      it(`runs a ${stream ? 'streamed ' : ''}tool loop, whose second turn reuses the first`, async () => {
        const tools = [zodFunction({ ...named, parameters: Place, function: getWeather })];
        const streaming = stream && { stream, stream_options: { include_usage: true } };
        const runner = openai().chat.completions.runTools({ ...common, messages: user(WEATHER), tools, ...streaming });
        checkWeather(await runner.finalContent());
        const [first, second] = runner.allChatCompletions().map(({ usage }) => usage);
        assert.ok(second.prompt_tokens_details.cached_tokens >= first.prompt_tokens, JSON.stringify([first, second]));
      });
    }

    it('parses structured output', async () => {
      const response_format = zodResponseFormat(Person, 'person');
      const { choices } = await openai().chat.completions.parse({ ...common, messages: user(PERSON), response_format });
      assert.deepEqual(choices[0].message.parsed, ADA);
    });

    it('gets text, an object and a call from Responses', async () => {
      const { responses } = openai();
      assert.match((await responses.stream({ ...common, input: CAPITAL }).finalResponse()).output_text, /Paris/);
      const text = { format: zodTextFormat(Person, 'person') };
      assert.deepEqual((await responses.parse({ ...common, input: PERSON, text })).output_parsed, ADA);

      const tools = [{ type: 'function', ...named, parameters: z.toJSONSchema(Place), strict: true }];
      const { output } = await responses.create({ ...common, input: WEATHER, tools });
      const { call_id, arguments: given } = output.find(({ type }) => type === 'function_call');
      const result = { type: 'function_call_output', call_id, output: getWeather(JSON.parse(given)) };
      const input = [...user(WEATHER), ...output, result];
      checkWeather((await responses.create({ ...common, input, tools })).output_text);
    });
  });

  describeClient("the Vercel AI SDK's default provider", () => {
    const settings = () => ({
      model: createOpenAI({ baseURL: `${served.url}/v1`, apiKey: KEY })(GRANITE),
      temperature: 0,
      maxRetries: 0,
    });

    it('gets text, and refers to it in the next turn', async () => {
      const { text, response } = await generateText({ ...settings(), prompt: CAPITAL });
      assert.match(text, /Paris/);
      const messages = [...user(CAPITAL), ...response.messages, ...user('And of Italy?')];
      const next = await generateText({ ...settings(), messages });
      assert.match(JSON.stringify(next.request.body), /item_reference/);
      assert.match(next.text, /Rome/);
    });

    it('gets an object', async () => {
      assert.deepEqual((await generateObject({ ...settings(), prompt: PERSON, schema: Person })).object, ADA);
    });

    for (const run of [generateText, streamText]) {
      it(`runs a tool loop of two steps with ${run.name}`, async () => {
        const tools = {
          [named.name]: tool({ description: named.description, inputSchema: Place, execute: getWeather }),
        };
        const result = await run({ ...settings(), prompt: WEATHER, tools, stopWhen: stepCountIs(3) });
        checkWeather(await result.text);
        assert.equal((await result.steps).length, 2);
      });
    }
  });

  describeClient("Anthropic's SDK", () => {
    const anthropic = () => new Anthropic({ baseURL: served.url, apiKey: KEY, maxRetries: 0 });
    const ask = (content) => ({ ...common, max_tokens: 200, messages: user(content) });

    it('streams text, and counts its prompt', async () => {
      const { messages } = anthropic();
      const { content, usage } = await messages.stream(ask(CAPITAL)).finalMessage();
      assert.match(content[0].text, /Paris/);
      const { input_tokens } = await messages.countTokens({ model: GRANITE, messages: user(CAPITAL) });
      assert.equal(input_tokens, usage.input_tokens + usage.cache_read_input_tokens);
    });

    it('parses structured output', async () => {
      const output_config = { format: zodOutputFormat(Person) };
      assert.deepEqual((await anthropic().messages.parse({ ...ask(PERSON), output_config })).parsed_output, ADA);
    });

    for (const stream of [false, true]) {
      it(`runs a ${stream ? 'streamed ' : ''}tool loop`, async () => {
        const tools = [betaZodTool({ ...named, inputSchema: Place, run: getWeather })];
        const { content } = await anthropic().beta.messages.toolRunner({
          ...ask(WEATHER),
          tools,
          stream,
          max_iterations: 3,
        });
        checkWeather(content[0].text);
      });
    }
  });

  describeClient('LangChain', () => {
    const model = () =>
      new ChatOpenAI({ ...common, apiKey: KEY, maxRetries: 0, configuration: { baseURL: `${served.url}/v1` } });

    it('runs an agent', async () => {
      const agent = createAgent({ model: model(), tools: [langchainTool(getWeather, { ...named, schema: Place })] });
      checkWeather((await agent.invoke({ messages: user(WEATHER) })).messages.at(-1).content);
    });

    it('gets structured output', async () => {
      assert.deepEqual(await model().withStructuredOutput(Person).invoke(PERSON), ADA);
    });
  });
});
