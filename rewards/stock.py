"""The models that score before any has been distilled, and their calibrations.

`python benchmarks/calibrate.py` fits the calibrations to the labels of `make rewards`, and
`python -m benchmarks.stock_heads` fits the students of manner to model-written replies.
"""

from pathlib import Path

RELEVANCE = "cross-encoder/ms-marco-MiniLM-L6-v2"
NLI = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
READER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CALIBRATIONS = Path(__file__).with_name("calibrations.json")
HEADS = Path(__file__).with_name("heads.json")
