"""The commands and their flags."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from gpuboost import __version__
from gpuboost.cli.foreign_flags import advice_on_flags
from gpuboost.cli.parameter_flags import add_parameter_flags
from gpuboost.cli.tasks import TASK_PARAMS

_TABLE_HELP = "A CSV or TSV file, which may be compressed, or a Parquet file."
_OFFSET_HELP = (
    "A column to add to the raw score, such as the log of an exposure, or one for each of more "
    "than two classes. The model does not keep it, so both train and predict need this flag."
)
_COLUMN_LIST: dict = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}


class UsageError(ValueError):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    arguments, unknown = _build_parser().parse_known_args(argv)
    if unknown:
        advice = advice_on_flags(unknown) if arguments.command == "train" else ""
        raise UsageError(
            f"unrecognized arguments: {' '.join(unknown)}. {advice}"
            f"See gpuboost {arguments.command} --help."
        )
    return arguments


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpuboost", description="Gradient-boosted trees for table files.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"gpuboost {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str = "") -> argparse.ArgumentParser:
        # An abbreviation would change its meaning when a parameter is added.
        return commands.add_parser(
            name, help=summary, description=summary, usage=f"%(prog)s {usage}", allow_abbrev=False
        )

    _add_train_flags(
        command(
            "train",
            "Train a model on a table, and report its loss on held-out rows.",
            "TABLE --target COLUMN --model FILE [flags]",
        )
    )
    _add_predict_flags(
        command("predict", "Score each row of a table with a model.", "MODEL TABLE [flags]")
    )
    _add_explain_flags(
        command("explain", "Give each row of a table its SHAP values.", "MODEL TABLE [flags]")
    )
    _add_export_flags(
        command("export", "Write a model's trees as LightGBM's text or a table.", "MODEL [flags]")
    )
    _add_row_flags(
        command(
            "transform",
            "Turn a table into the matrix that the trees of export --transformed take.",
            "MODEL TABLE [flags]",
        )
    )
    add_parameter_flags(
        command(
            "doctor", "Show versions, and check that the GPU gives the CPU's model.", "[flags]"
        ),
        only=["device"],
    )
    return parser


def _add_train_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    folder_help = " Or a folder of Parquet files, which may be larger than memory."
    add("table", type=Path, metavar="TABLE", help=_TABLE_HELP + folder_help)
    add("--target", required=True, metavar="COLUMN", help="The column to predict.")
    add("--model", required=True, type=Path, metavar="FILE", help="Where to save the model.")
    add("--task", choices=list(TASK_PARAMS), help="Default: inferred from the target.")
    add("--weight", metavar="COLUMN", help="A column of row weights.")
    add("--ignore", **_COLUMN_LIST, help="Columns that are no features, such as ids.")
    add("--numeric", **_COLUMN_LIST, help="Columns to read as numbers, even with leading zeros.")
    add("--query", metavar="COLUMN", help="For a ranking: the column of each row's query.")
    add("--offset", **_COLUMN_LIST, help=_OFFSET_HELP)
    add(
        "--drop-missing-target",
        action="store_true",
        help="Leave out the rows that have no target, which are otherwise an error.",
    )
    _add_measuring_flags(parser)
    _add_control_flags(parser)
    _add_reading_flags(parser)
    add_parameter_flags(parser)


def _add_measuring_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("held-out rows")
    group.add_argument(
        "--eval-set",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="TABLE",
        help="Tables to measure the model on in each round. The last one chooses the number of "
        "rounds, under --n-estimators auto or early stopping.",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--holdout",
        type=_share,
        metavar="SHARE",
        help="The share of the rows that a second fit leaves out, to measure it on them. Default: "
        "0.2, or 0 with --eval-set, --validation-fraction, --init-model, or early stopping within "
        "a given number of rounds.",
    )
    add(
        "--folds",
        type=partial(_count, least=2),
        metavar="N",
        help="Cross-validation: N further fits, each measured on another Nth of the rows.",
    )


def _add_control_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("long runs").add_argument
    add(
        "--scheduler",
        metavar="ADDRESS",
        help="Train on this Dask cluster, whose workers read the Parquet files themselves.",
    )
    add("--log-every", type=_count, metavar="N", help="Print the metrics every N rounds.")
    add("--checkpoint", type=Path, metavar="FILE", help="Where to save the rounds so far.")
    add("--checkpoint-every", type=_count, metavar="N", help="Rounds between saves. Default: 100.")
    add(
        "--init-model",
        type=Path,
        metavar="FILE",
        help="A model or a checkpoint to add --n-estimators rounds to. It sets the features and "
        "their types, but no parameter.",
    )


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    _add_row_flags(parser)
    add_either = parser.add_mutually_exclusive_group().add_argument
    add_either("--offset", **_COLUMN_LIST, help=_OFFSET_HELP)
    add_either("--no-offset", action="store_true", help="Take 0 for the offset of training.")
    add_parameter_flags(parser, only=["device", "n_jobs"])


def _add_explain_flags(parser: argparse.ArgumentParser) -> None:
    _add_row_flags(parser)
    add_parameter_flags(parser, only=["device", "n_jobs"])


def _add_export_flags(parser: argparse.ArgumentParser) -> None:
    _add_model_and_output_flags(parser)
    add_either = parser.add_mutually_exclusive_group().add_argument
    add_either(
        "--transformed",
        action="store_true",
        help="Write trees that take the matrix from gpuboost transform. Every model allows this.",
    )
    add_either(
        "--trees",
        action="store_true",
        help="Write a table with a row for each node, in place of LightGBM's text.",
    )


def _add_row_flags(parser: argparse.ArgumentParser) -> None:
    _add_model_and_output_flags(parser)
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help=_TABLE_HELP)
    add("--keep", **_COLUMN_LIST, help="Columns to copy to the output, such as ids.")
    parser.set_defaults(offset=[])
    _add_reading_flags(parser)


def _add_model_and_output_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="A file from gpuboost train, or from save().")
    add("--output", type=_output_path, metavar="FILE", help="Default, or -: standard output.")
    add(
        "--format",
        choices=["csv", "tsv", "parquet"],
        help="Of a table. Default: the one that the output's name ends in, or else csv.",
    )


def _add_reading_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading text").add_argument
    add(
        "--encoding",
        type=_encoding,
        default="utf-8",
        metavar="NAME",
        help="Such as cp1252, or utf-16 for a spreadsheet's Unicode text. Default: %(default)s.",
    )
    add(
        "--separator",
        type=_separator,
        metavar="CHARACTER",
        help="Between cells. Default: whichever of , ; | and tab the header uses.",
    )
    add(
        "--header-line",
        type=_count,
        metavar="N",
        help="The line of the column names. Default: the first that names the columns needed.",
    )
    add(
        "--decimal",
        choices=["point", "comma"],
        help="The decimal mark. Default: the only one that fits the file.",
    )
    add(
        "--date-order",
        choices=["dmy", "mdy", "ymd"],
        help="Of dates such as 01/02/2024. Default: the only one that fits the file. Years of two "
        "digits need this flag, and then stand for 1969 to 2068.",
    )
    add(
        "--missing",
        type=_missing_word,
        action="append",
        default=[],
        metavar="TEXT",
        help="A cell that means a missing value in every column. May be repeated.",
    )


def _output_path(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _require(holds: bool, wanted: str, text: str) -> None:
    if not holds:
        raise argparse.ArgumentTypeError(f"must be {wanted}, got {text!r}")


def _share(text: str) -> float:
    share = _number(text)
    _require(share is not None and 0 <= share < 1, "at least 0 and below 1", text)
    return float(text)


def _count(text: str, least: int = 1) -> int:
    _require(text.isdecimal() and int(text) >= least, f"a whole number, from {least}", text)
    return int(text)


def _separator(text: str) -> str:
    mark = "\t" if text in ("tab", r"\t") else text
    is_usable = len(mark) == 1 and mark.isascii() and not mark.isalnum() and mark not in '"\r\n'
    _require(is_usable, "one punctuation mark, a space or 'tab'", text)
    return mark


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        _require(False, "an encoding that Python knows", text)
    return text


def _missing_word(text: str) -> str:
    # The model does not keep this flag. Without it, predict refuses a word, but would take -999.
    is_number = _number(text.replace(",", ".")) is not None and any(map(str.isdigit, text))
    _require(not is_number, "no number, since predict would read that as a value", text)
    return text.strip()
