# SPDX-License-Identifier: MIT
"""The statistics that a dump may hold in place of a tensor's values."""

from collections.abc import Iterable
from typing import Any

import numpy


def summarize(values: Any, names: Iterable[str]) -> dict[str, float | None]:
    """NaN and infinities are counted. The others cover the finite values, and are None without any.

    A complex number counts as two real ones.
    """
    if numpy.iscomplexobj(values):
        values = numpy.stack([values.real, values.imag])
    finite = values[numpy.isfinite(values)]
    stats: dict[str, float | None] = {
        "nan": int(numpy.isnan(values).sum()),
        "negative inf": int((values == -numpy.inf).sum()),
        "positive inf": int((values == numpy.inf).sum()),
    }
    if finite.size:
        # Scaled by a power of two, which is exact, so that no sum of doubles overflows.
        wide = finite.astype(numpy.float64)
        exponent = int(numpy.frexp(numpy.abs(wide).max())[1])
        scaled = numpy.ldexp(wide, -exponent)
        with numpy.errstate(over="ignore"):
            avg, norm = numpy.ldexp([scaled.mean(), numpy.linalg.norm(scaled)], exponent).tolist()
        stats.update(max=finite.max().item(), min=finite.min().item(), avg=avg, l2norm=norm)
    return {name: stats.get(name) for name in names}
