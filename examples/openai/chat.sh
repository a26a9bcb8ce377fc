#!/bin/sh
# One streamed answer with curl. Start `sepal serve MODEL --port 8000` first.
# sh examples/openai/chat.sh [URL]
set -eu
url=${1:-http://127.0.0.1:8000}
key="Authorization: Bearer ${SEPAL_API_KEY:-none}"

models=$(curl --silent --show-error --fail "$url/v1/models" --header "$key")
model=$(printf %s "$models" | sed 's/.*"id":\(".*"\),"object".*/\1/')

curl --silent --show-error --fail-with-body --no-buffer "$url/v1/chat/completions" \
  --header "$key" --header 'Content-Type: application/json' --data @- <<JSON
{
  "model": $model,
  "messages": [{ "role": "user", "content": "Name one ocean." }],
  "temperature": 0,
  "max_tokens": 32,
  "stream": true
}
JSON
