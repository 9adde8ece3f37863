"""Results as text."""

from typing import Any

from bench.jobs import Record

_LOG_LINES = 12


def describe_job(result: Record) -> str:
    """Shows what was timed or went wrong. The stage's file has the rest."""
    reason = result.get("reason", f"{len(result['records'])} record(s)")
    lines = [f"  {result['name']}: {result['status']} ({reason})"]
    for record in result["records"]:
        if "timing" in record or record.get("faults"):
            lines.append(f"    {_flatten(record)}")
    log = result.get("log", "").splitlines()
    shown = _LOG_LINES if result["required"] else 2
    return "\n".join(lines + [f"    | {line}" for line in log[-shown:]])


def _flatten(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(
            _flatten(item) if key in ("case", "timing") else f"{key} {_flatten(item)}"
            for key, item in value.items()
            if key != "details"
        )
    if isinstance(value, list):
        return ", ".join(map(_flatten, value))
    return f"{value:.5g}" if isinstance(value, float) else str(value)
