"""Tokens a second from `kskt serve`, with 1 client and 16: `python benchmarks/serving.py`."""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openai
from transformers import AutoTokenizer

from kskt import KSKTForCausalLM
from kskt.chat import Renderer
from kskt.loading import save

BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, ROUNDS = 96, 2


async def rate(url, clients):
    async def talk(number):
        written = 0
        for turn in range(ROUNDS):
            messages = [
                {
                    "role": "system",
                    "content": f"You are Ann, who has run ferry {number} for years.",
                },
                {"role": "user", "content": "Tell me a long story about a storm."},
            ]
            answer = await client.chat.completions.create(
                model="kskt", messages=messages, max_tokens=TOKENS, seed=ROUNDS * number + turn
            )
            written += answer.usage.completion_tokens
        return written

    async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
        started = time.perf_counter()
        written = sum(await asyncio.gather(*map(talk, range(clients))))
        return written / (time.perf_counter() - started)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        renderer = Renderer(AutoTokenizer.from_pretrained(BACKBONE))
        save(KSKTForCausalLM.from_backbone(BACKBONE), renderer, Path(folder))
        program = Path(sys.executable).with_name("kskt")
        words = [program, "serve", "--model", folder, "--port", "0"]
        with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = server.stderr.readline().split()[-1]
                one, many = (asyncio.run(rate(url, clients)) for clients in (1, 16))
            finally:
                server.terminate()
    print(f"1 client: {one:.1f} tokens/s; 16 clients: {many:.1f} tokens/s, {many / one:.1f}x")
