"""Encoders, which turn the columns of a table into features.

A new one is a module here with a `ColumnEncoder`, and an entry in `ENCODERS`.
"""

import pkgutil

from hopstream.stages.source_settings import FeatureFile
from hopstream.stages.sources.encoders.interface import ColumnEncoder

# A column is of the first kind that accepts it. Modules are imported on first use, as they load Arrow.
ENCODERS = {
    "list": f"{__name__}.lists:ListEncoder",
    "date": f"{__name__}.date:DateEncoder",
    "number": f"{__name__}.number:NumberEncoder",
    "text": f"{__name__}.text:TextEncoder",
    "skip": f"{__name__}.skip:SkipEncoder",
    "category": f"{__name__}.category:CategoryEncoder",
    "text_model": f"{__name__}.pretrained:PretrainedEncoder",
}


def make_encoder(kind: str, name: str, file: FeatureFile, decimal: str) -> ColumnEncoder:
    return pkgutil.resolve_name(ENCODERS[kind])(name, file, decimal)
