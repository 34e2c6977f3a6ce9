"""The small model that the real servers run."""

from pathlib import Path

from tests.support.programs import ROOT, peer_python, succeed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HERE = Path(__file__).parent


def weights():
    """Its GGUF file, which is downloaded and converted once."""
    file = ROOT / ".tools/smollm/model.gguf"
    if not file.exists():
        succeed(peer_python("gguf", "gguf==0.19.0", "huggingface-hub>=1"), HERE / "convert.py", MODEL, file)
    return file
