"""Times Petals' own client. Each line of input is a JSON list of a function's name and its arguments.

Usage: client.py MODEL INITIAL_PEER
"""
import functools
import json
import os
import signal
import statistics
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import torch
from petals import AutoDistributedConfig, AutoDistributedModelForCausalLM, RemoteSequential
from petals.client.inference_session import _ServerInferenceSession
from petals.server.from_pretrained import load_pretrained_block
from transformers import AutoTokenizer

# This finalizer deadlocks when the garbage collector runs it on the client's own event loop.
_ServerInferenceSession.__del__ = lambda self: None

answers, sys.stdout = sys.stdout, sys.stderr
name, peer = sys.argv[1:]
swarm = {"initial_peers": [peer], "max_retries": 3}


@functools.cache
def whole_model():
    model = AutoDistributedModelForCausalLM.from_pretrained(name, torch_dtype=torch.float32, **swarm)
    return model, AutoTokenizer.from_pretrained(name)


@functools.cache
def first_block():
    """On its server, here, and one token's input for it."""
    config = AutoDistributedConfig.from_pretrained(name, **swarm)
    local = load_pretrained_block(name, 0, torch_dtype=torch.float32)
    return RemoteSequential(config, start_block=0, end_block=1), local, torch.randn(1, 1, config.hidden_size)


def decode(prompt, tokens, sessions):
    model, tokenizer = whole_model()
    ids = torch.tensor([tokenizer.encode(prompt)])
    times = []

    def stamp(_ids, scores):
        times.append(perf_counter())
        return scores

    def answer(_):
        output = model.generate(ids, max_new_tokens=tokens, do_sample=False, logits_processor=[stamp])
        return output[0, ids.shape[1] :].tolist()

    with ThreadPoolExecutor(sessions) as threads:
        token_ids = list(threads.map(answer, range(sessions)))
    return {"tokenIds": token_ids, "spanMs": 1000 * (max(times) - min(times))}


def median_ms(runs):
    """Each run is the times at which a session's steps ended."""
    return 1000 * statistics.median(b - a for times in runs for a, b in zip(times, times[1:]))


def steps(tokens, seconds):
    remote, local, hidden = first_block()
    trips, calls = [], []
    end = perf_counter() + seconds
    while perf_counter() < end:
        trips.append([])
        with remote.inference_session(max_length=tokens) as session:
            for _ in range(tokens):
                session.step(hidden)
                trips[-1].append(perf_counter())
        calls.append([])
        cache = None
        for _ in range(tokens):
            _, cache = local(hidden, layer_past=cache, use_cache=True)
            calls[-1].append(perf_counter())
    return {"tripMs": median_ms(trips), "blockMs": median_ms(calls)}


def sessions(seconds):
    remote, _, hidden = first_block()
    count, start = 0, perf_counter()
    while perf_counter() < start + seconds:
        with remote.inference_session(max_length=2) as session:
            session.step(hidden)
        count += 1
    return count / (perf_counter() - start)


try:
    torch.set_grad_enabled(False)
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), file=answers, flush=True)
except Exception:
    traceback.print_exc()
finally:
    os.killpg(0, signal.SIGKILL)  # A client may never exit by itself, and its children hold its pipes.
