"""Usage: clients.py URL KEY MODEL. Asks a gateway through the Python SDKs, LiteLLM and llm, and prints JSON."""
import json
import sys

import anthropic
import litellm
import openai
from llm.default_plugins.openai_models import Chat
from pydantic import BaseModel, Field

url, key, model = sys.argv[1:]
common = {"model": model, "temperature": 0}
PERSON = "Extract the person: Ada Lovelace is 36 years old."
WEATHER = "What is the weather in Oslo right now?"
NAMED = {"name": "get_weather", "description": "Get the current weather in a city"}
RESULT = '{"temperature_celsius": 17, "sky": "foggy"}'


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=130)


class Place(BaseModel):
    city: str = Field(description="The name of the city")


def user(content):
    return [{"role": "user", "content": content}]


def chat_loop(create):
    tools = [{"type": "function", "function": {**NAMED, "parameters": Place.model_json_schema()}}]
    message = create(messages=user(WEATHER), tools=tools).choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": RESULT} for call in message.tool_calls]
    return create(messages=[*user(WEATHER), message, *results], tools=tools).choices[0].message.content


def anthropic_loop(messages):
    tools = [{**NAMED, "input_schema": Place.model_json_schema()}]
    ask = {"model": model, "max_tokens": 200, "tools": tools, "extra_body": {"temperature": 0}}
    with messages.stream(messages=user(WEATHER), **ask) as stream:
        content = stream.get_final_message().content
    results = [{"type": "tool_result", "tool_use_id": b.id, "content": RESULT} for b in content if b.type == "tool_use"]
    turns = [*user(WEATHER), {"role": "assistant", "content": content}, *user(results)]
    return messages.create(messages=turns, **ask).content[0].text


def through_litellm(**fields):
    return litellm.completion(model=f"openai/{model}", api_base=f"{url}/v1", api_key=key, temperature=0, **fields)


client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
parsed = client.chat.completions.parse(messages=user(PERSON), response_format=Person, **common)
with client.responses.stream(input=PERSON, text_format=Person, **common) as stream:
    response = stream.get_final_response()
llm_model = Chat(model, key=key, api_base=f"{url}/v1", supports_schema=True)

people = {
    "openai": parsed.choices[0].message.parsed.model_dump(),
    "openai responses": response.output_parsed.model_dump(),
    "litellm": json.loads(through_litellm(messages=user(PERSON), response_format=Person).choices[0].message.content),
    "llm": json.loads(llm_model.prompt(PERSON, schema=Person, temperature=0).text()),
}
forecasts = {
    "openai": chat_loop(lambda **fields: client.chat.completions.create(**fields, **common)),
    "anthropic": anthropic_loop(anthropic.Anthropic(base_url=url, api_key=key, max_retries=0).messages),
    "litellm": chat_loop(through_litellm),
}
print(json.dumps({"people": people, "forecasts": forecasts}))
