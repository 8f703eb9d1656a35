"""Only `unpack` needs gfxsmith. The rest needs torch, Triton, einops and the patched flash_attn."""

import argparse
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.triton_attention")
    commands = parser.add_subparsers(dest="command", required=True)
    unpack = commands.add_parser("unpack", help="write the patched package into a directory")
    unpack.add_argument("directory", type=Path)
    check = commands.add_parser("check", help="compare each case with float64")
    check.add_argument("cases", nargs="*", help="all, unless some are named")
    check.add_argument("--dtypes", nargs="+", default=["float16", "bfloat16"])
    check.add_argument("--draws", type=int, default=20, help="random lengths and windows a case")
    check.add_argument("--tiles", choices=["radeon", "other"], default="radeon")
    check.add_argument("--jobs", type=int, default=1)
    commands.add_parser("uses", help="try transformers, graphs, torch.compile and huge tensors")
    commands.add_parser("time", help="time our kernels and upstream's")
    cross = commands.add_parser("compile", help="compile for AMD archs, with no GPU")
    cross.add_argument("cases", nargs="*", help="all, unless some are named")
    cross.add_argument("--archs", nargs="+", default=["gfx1100", "gfx1201", "gfx942"])
    cross.add_argument("--upstream", action="store_true", help="upstream's kernels instead")
    cross.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()

    if args.command == "unpack":
        from tests.support.components import flash_attention_package

        args.directory.mkdir(parents=True)
        flash_attention_package(args.directory, patched=True)
        # transformers asks for the distribution, and not only for the module.
        (info := args.directory / "flash_attn-2.8.3.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: flash_attn\nVersion: 2.8.3\n")
        (info / "top_level.txt").write_text("flash_attn\n")
        return 0
    from benchmarks.triton_attention import accuracy, targets, timing, uses

    if args.command == "check":
        return accuracy.main(args.cases, args.dtypes, args.draws, args.tiles, args.jobs)
    if args.command == "compile":
        return targets.main(args.cases, args.archs, args.upstream, args.jobs)
    return uses.main() if args.command == "uses" else timing.main()


if __name__ == "__main__":
    sys.exit(main())
