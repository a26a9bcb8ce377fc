"""Usage: harness.py URL MODEL FOLDER. Scores a task with lm-evaluation-harness through a gateway, and through
transformers on the model in FOLDER. Prints each one's accuracy and log-likelihoods as JSON."""
import json
import sys

import datasets
import lm_eval

url, model, folder = sys.argv[1:]
QUESTIONS = [
    ("What is the capital of France?", ["Paris", "Rome", "Oslo", "New York City"]),
    ("Which planet is closest to the Sun?", ["Mercury", "Neptune", "the Moon", "Saturn"]),
    ("What is 2 + 2?", ["4", "5", "22", "0.5"]),
    ("What do bees make?", ["honey", "steel", "crème brûlée", "paper clips"]),
    ("How do you write 'sea' in Japanese?", ["海", "山", "🌊", "la mer"]),
    ("The water froze overnight. " * 40 + "What is it now?", ["ice", "steam", "sand", "a kind of fire"]),
]
rows = datasets.Dataset.from_list([{"question": question, "choices": choices} for question, choices in QUESTIONS])
task = {
    "task": "local",
    "custom_dataset": lambda **_: datasets.DatasetDict(test=rows),
    "test_split": "test",
    "output_type": "multiple_choice",
    "doc_to_text": "Question: {{question}}\nAnswer:",
    "doc_to_choice": "choices",
    "doc_to_target": 0,
    "metric_list": [{"metric": "acc"}],
}


def score(backend, model_args, **settings):
    results = lm_eval.simple_evaluate(backend, model_args, tasks=[dict(task)], bootstrap_iters=0, **settings)
    scores = [score for sample in results["samples"]["local"] for score in sample["filtered_resps"]]
    return {"accuracy": results["results"]["local"]["acc,none"], "scores": scores}


gateway = {"model": model, "base_url": f"{url}/v1/completions", "tokenizer": folder}
print(
    json.dumps(
        {
            "single": score("local-completions", gateway),
            "batched": score("local-completions", gateway, batch_size=16),
            "transformers": score("hf", {"pretrained": folder, "dtype": "float32"}, device="cpu"),
        }
    )
)
