"""Texts and chat templates that are hard to get right, and what transformers makes of them."""

import functools
import json
from pathlib import Path

from filelock import FileLock

from harness import CACHE
from harness.cache import digest
from language.models import tiny_models
from pytorch.exported import run_in_torch

MAKER = Path(__file__).with_name("make_texts.py")
TEXTS = [
    "Hello, world! It's 2024, and we've 1234567 reasons.",
    "emoji 🙂👩‍👩‍👧 and flags 🇳🇴!",
    "今天天气很好。日本語のテキスト、한국어",
    'def f(x):\n\tif x >= 10:\r\n        return {"a": [1.5e-3]}  # done\n\n',
    "<|im_start|>user\nhi <s>there</s><|im_end|><|endoftext|> [SEP] [MASK]",
    "  two spaces before, and three after   ",
    "Café naïve ÅNGSTRÖM",
]
PROMPT = "  What's <b>this</b>?\n"
SYSTEM = "Be brief, s'il vous plaît."
#: Each uses what published templates need of Jinja and of Python.
TEMPLATES = {
    "spaces": "{{ bos_token }}\n{% for message in messages %}\n    {% if message.role == 'system' %}\n"
    "S: {{ message.content }}\n    {% else %}\nU: {{ message['content'] | trim }}{{ eos_token }}\n    {% endif %}\n"
    "{% endfor %}\n{# nothing #}\n{% if add_generation_prompt %}\nA:{% endif %}\n",
    "methods": "{% for m in messages %}{{ m.content.strip().split(' ')[-1].rstrip('.?').upper() }}"
    "{{ m.get('name', 'none') }}{{ m.content.startswith(('Be', 'x')) }}{{ m.role.title().replace('e', '3') }}"
    "{% for key, value in m.items() %}{{ key }}={{ value | length }},{% endfor %}{% endfor %}",
    "json": "{{ messages | tojson }}{{ messages[0] | tojson(indent=2) }}{{ [none, true, 1.5, {}] | tojson }}"
    "{{ messages[0] | tojson(ensure_ascii=True, sort_keys=True, separators=(',', ':')) }}",
    "loops": "{% set found = namespace(at=-1) %}{% for m in messages[::-1] %}{% if m.role != 'system' %}{% continue %}"
    "{% endif %}{% set found.at = loop.index0 %}{{ loop.previtem.role }}{% break %}{% endfor %}{{ found.at }}"
    "{% macro said(m) %}<{{ m.role }}>{% endmacro %}{{ said(messages | selectattr('role', 'eq', 'user') | first) }}"
    "{{ tools is none }}{{ tools is iterable }}{{ enable_thinking is defined }}{{ pad_token }}",
    "generation": "{% for m in messages %}\n  {%- generation %}\n{{ m.role }}\n  {% endgeneration -%}\n{% endfor %}.",
}


@functools.cache
def by_transformers():
    """The ids of the texts by each tiny model's tokenizer, those of the chats, and each model's greedy tokens."""
    path = CACHE / "generated" / f"{tiny_models().name}-texts-{digest(MAKER, Path(__file__))}.json"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            job = dict(texts=TEXTS, prompt=PROMPT, system=SYSTEM, templates=TEMPLATES)
            path.write_text(run_in_torch(MAKER, tiny_models(), stdin=json.dumps(job)))
    return json.loads(path.read_text())


def ids_of(model, text):
    return model.tokenize(text)["input_ids"][0].tolist()


def edit_json(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))
