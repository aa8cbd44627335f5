"""Keeps `print` of a table from failing where stdout is not UTF-8."""

import sys

_PLAIN_SIGNS = {"≥": ">", "±": "+-"}


def fit_for_stdout(table: str) -> str:
    """A sign that stdout lacks gets a plain form, and such a letter of a name becomes an escape."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for sign, plain in _PLAIN_SIGNS.items():
        if not sign.encode(encoding, "ignore"):
            table = table.replace(sign, plain)
    return table.rstrip("\n").encode(encoding, "backslashreplace").decode(encoding)
