"""Make the two dumps that msprobe_compare.py times: a pretrained encoder, forward and backward, on a CPU.

Needs torch, transformers and mindstudio-probe. Run it once for each side:

    python benchmarks/msprobe_dump.py OUT/golden
    python benchmarks/msprobe_dump.py OUT/actual --fault
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from msprobe.pytorch import PrecisionDebugger
from transformers import AutoModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--mode", choices=["tensor", "statistics", "md5"], default="tensor")
    parser.add_argument("--level", choices=["L0", "L1", "mix"], default="mix")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--fault", action="store_true", help="give the middle LayerNorm an epsilon of 0.1")
    args = parser.parse_args()

    task = "tensor" if args.mode == "tensor" else "statistics"
    options = {
        "scope": [],
        "list": [],
        "data_mode": ["all"],
        "summary_mode": "md5" if args.mode == "md5" else "statistics",
    }
    config = {"task": task, "dump_path": str(args.out), "rank": [], "step": [], "level": args.level, task: options}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        debugger = PrecisionDebugger(str(Path(folder) / "config.json"))

    model = AutoModel.from_pretrained(args.model, attn_implementation="eager").to(getattr(torch, args.dtype)).eval()
    if args.fault:
        norms = [module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)]
        norms[len(norms) // 2].eps = 0.1
    tokens = torch.randint(1000, 20000, (2, args.tokens), generator=torch.Generator().manual_seed(0))
    debugger.start(model=model)
    model(tokens).last_hidden_state.float().square().mean().backward()
    debugger.stop()
    debugger.step()


if __name__ == "__main__":
    main()
