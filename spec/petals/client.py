"""Petals' own client, driven by lines of JSON: each names a function below, and gets one line back.

Usage: client.py MODEL OPTIONS_AS_JSON
"""
import functools
import json
import os
import sys
import traceback
from unittest.mock import patch

import torch
import transformers
from hivemind.moe.client.remote_expert_worker import RemoteExpertWorker
from petals import AutoDistributedModelForCausalLM, InferenceSession
from petals.client import remote_forward_backward
from petals.client.inference_session import _ServerInferenceSession

# This finalizer deadlocks when the garbage collector runs it on the client's own event loop.
_ServerInferenceSession.__del__ = lambda self: None

answers, sys.stdout = sys.stdout, sys.stderr
name, options = sys.argv[1], json.loads(sys.argv[2])
assert options["initial_peers"], "Without initial peers, Petals would join the public swarm"
torch.set_grad_enabled(False)
remote = AutoDistributedModelForCausalLM.from_pretrained(name, torch_dtype=torch.float32, max_retries=1, **options)
blocks = remote.transformer.h
left_open = []


@functools.cache
def local():
    return transformers.AutoModelForCausalLM.from_pretrained(name, torch_dtype=torch.float32)


def states(batch, tokens):
    return torch.randn(batch, tokens, remote.config.hidden_size, generator=torch.Generator().manual_seed(tokens))


def gap(a, b):
    return (a.float() - b.float()).abs().max().item()


def generate(ids, seed=0, **options):
    result = {}
    for who, model in [("petals", remote), ("transformers", local())]:
        torch.manual_seed(seed)
        result[who] = model.generate(torch.tensor(ids), **options).tolist()
    return result


def converse(first, second, tokens):
    """One session across three calls of generate."""
    first, second = torch.tensor([first]), torch.tensor([second])
    with remote.inference_session(max_length=64):
        parts = [remote.generate(new, max_new_tokens=tokens) for new in (first, None, second)]
    half = local().generate(first, max_new_tokens=2 * tokens)
    whole = local().generate(torch.cat([half, second], dim=1), max_new_tokens=tokens)
    return {"petals": torch.cat(parts, dim=1).tolist(), "transformers": whole.tolist()}


def logits(ids, steps):
    """The largest differences from transformers: of a forward pass, and of steps with these numbers of tokens."""
    ids = torch.tensor(ids)
    expected = local()(ids).logits
    with blocks.inference_session(max_length=ids.shape[1]) as session:
        outputs = [session.step(part) for part in remote.transformer.word_embeddings(ids).split(steps, dim=1)]
    stepped = remote.lm_head(remote.transformer.ln_f(torch.cat(outputs, dim=1)))
    return {"forward": gap(remote(ids).logits, expected), "stepping": gap(stepped, expected)}


def forward(batch, tokens, end):
    """The largest difference from transformers after the first blocks, as a share of the largest value."""
    inputs = states(batch, tokens)
    expected = local().model(inputs_embeds=inputs, output_hidden_states=True).hidden_states[end]
    return gap(blocks[:end](inputs), expected) / expected.abs().max().item()


def forward_in_parts(part_bytes):
    """A streamed forward pass that is small enough to record."""
    with patch.multiple(remote_forward_backward, MAX_UNARY_PAYLOAD_SIZE=0, DEFAULT_MAX_MSG_SIZE=part_bytes):
        blocks(states(2, 3))


def narrow(dtype):
    """How far a step in this type is from the same values in float32."""
    inputs = states(1, 3).to(getattr(torch, dtype))
    outputs = []
    for each in (inputs, inputs.float()):
        with blocks.inference_session(max_length=3) as session:
            outputs.append(session.step(each).to(inputs.dtype))
    return gap(*outputs)


def backward(tokens):
    with torch.enable_grad():
        blocks[:1](states(1, tokens).requires_grad_()).sum().backward()


def deep_prompts():
    with blocks[:1].inference_session(max_length=2) as session:
        session.step(states(1, 2), prompts=states(1, 2)[None])


def sessions(count):
    """Of every ten, eight close, one drops its streams without a word, and one stays open until this process dies."""
    for i in range(count):
        session = InferenceSession(blocks.sequence_manager, max_length=4)
        for _ in range(2):
            session.step(states(1, 1))
        if i % 10 == 0:
            left_open.append(session)
        elif i % 10 == 5:
            for each in session._server_sessions:
                RemoteExpertWorker.run_coroutine(each._outputs_stream.aclose())
            session._server_sessions.clear()
        else:
            session.close()


print("null", file=answers, flush=True)
for line in sys.stdin:
    function, arguments = json.loads(line)
    try:
        answer = {"value": globals()[function](**arguments)}
    except Exception as error:
        traceback.print_exc()
        answer = {"error": repr(error)}
        # The next call must not find the server banned.
        blocks.sequence_manager.state.banned_peers.clear()
        blocks.sequence_manager.update(wait=True)
    print(json.dumps(answer), file=answers, flush=True)
os._exit(0)  # A client whose session has failed may never exit by itself.
