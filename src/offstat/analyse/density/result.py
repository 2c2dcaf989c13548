"""The answer of `density`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from offstat.analyse.density import report
from offstat.analyse.density.ground import Ground, Overlay
from offstat.analyse.density.hotspots import Extent, Patches, read_services
from offstat.analyse.density.plane import has_geo
from offstat.analyse.density.resampling import Spread
from offstat.analyse.density.surfaces import Surface
from offstat.analyse.density.zones import membership
from offstat.core.arrays import Floats, Ints
from offstat.core.draws import generator
from offstat.core.errors import InputError
from offstat.core.progress import announce
from offstat.io.files import TableLike
from offstat.io.layers import ShapesLike, as_shapes
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.results.page import Page
from offstat.results.posterior import estimates, tails
from offstat.results.result import Result

PRIOR_RECORDS = 0.02
NIL, DIGITS = 1e-5, 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Density(Result):
    """A smooth map, and counts that keep the total of every cell or polygon."""

    ground: Ground
    surface: Surface
    extent: Extent
    services: Floats | None
    target: Shapes | None
    names: tuple[str, str]
    """The columns of coordinates."""
    source: str
    notes: tuple[str, ...]
    subgroup_name: str | None
    seed: int

    def pdf(self, points: ArrayLike) -> Floats:
        """The density at rows of x and y in the input's coordinates. It integrates to 1."""
        return self._at(self._heights(self.surface.fit.surface), points, outside=0)

    def share(self, points: ArrayLike) -> Floats:
        """The subgroup's share of the records at these points; NaN off the map."""
        return self._at(self._shares, points, outside=np.nan)

    @cached_property
    def subgroup(self) -> "Density":
        """The same for the subgroup alone."""
        return self._part(0)

    @property
    def bandwidth(self) -> Floats:
        """The kernel's covariance matrix, in the units that the density was worked out in."""
        pixel = self.ground.zones.raster.pixel
        return self.surface.fit.bandwidth * np.outer(pixel, pixel)

    @property
    def grid(self) -> pd.DataFrame:
        """One row a pixel with land: its centre, that land's area, the density and the count."""
        ground = self.ground
        x, y = ground.plane.outward(ground.zones.raster.centres(self._land)).T
        maps = {
            "area": ground.inhabited * ground.pixel_areas,
            "density": self._heights(self.surface.fit.surface),
            "count": self.surface.spread,
        }
        maps |= {"share": self._shares} if self.surface.parts else {}
        columns = {"x": x, "y": y} | {name: z.ravel()[self._land] for name, z in maps.items()}
        return pd.DataFrame(columns, self._land)

    def bands(self, level: float = 0.95) -> pd.DataFrame:
        """The `grid`, with pointwise bounds and the probability of being in a hotspot."""
        normal, spread = special.ndtri(tails(level)[1]), self._spread
        fitted, root = self.surface.fit.surface, np.sqrt(self.surface.sharper.surface)
        lower, upper = (np.maximum(root + z * spread.of_root, 0) ** 2 for z in (-normal, normal))
        maps = {
            "sd": self._heights(spread.sd),
            "lower": self._heights(np.minimum(lower, fitted)),
            "upper": self._heights(np.maximum(upper, fitted)),
            "p_hotspot": spread.hot,
        }
        if self.surface.parts:
            # The share is the squared sine of the angle between the two parts' roots.
            parts = self.subgroup, self._rest
            a, b = (np.sqrt(part.surface.sharper.surface) for part in parts)
            sd = np.hypot(b * parts[0]._spread.of_root, a * parts[1]._spread.of_root)
            angles = (np.arctan2(a, b) + z * sd / (a * a + b * b) for z in (-normal, normal))
            lower, upper = (np.sin(np.clip(angle, 0, np.pi / 2)) ** 2 for angle in angles)
            maps["share_lower"] = np.minimum(lower, self._shares)
            maps["share_upper"] = np.maximum(upper, self._shares)
        return self.grid.assign(**{name: z.ravel()[self._land] for name, z in maps.items()})

    def totals(self, shapes: ShapesLike, level: float = 0.95) -> pd.DataFrame:
        """The count in each of other polygons, in their order; NaN for one that is off the map."""
        layer = as_shapes(shapes)
        return self._totals(self.ground.overlay(layer), layer.table.frame.index, level)

    def hotspots(
        self,
        mass: float | None = None,
        *,
        area: float | None = None,
        services: TableLike | Shapes | None = None,
    ) -> pd.DataFrame:
        """The densest patches that together hold this share of the density, or this area.

        One row a patch: its peak, its area, its count, and any services in it and near it.
        """
        extent = self.extent if mass is None and area is None else Extent.of(mass, area)
        points = self.services
        if services is not None:
            points = read_services(services, self.ground, self.names)[0]
        patches = self.patches(extent)
        places = patches.described(self.ground, points)
        overlay = self.ground.overlay_of_pixels(membership(patches.of_pixel, len(places)))
        counts = self._totals(overlay, places.index, 0.95)
        return pd.concat([places.iloc[:, :3], counts, places.iloc[:, 3:]], axis=1)

    def patches(self, extent: Extent) -> Patches:
        """The hotspots as pixels."""
        return Patches.of(self.ground, self.surface.fit.surface, self.surface.spread, extent)

    @property
    def focus(self) -> "Density":
        """Whose hotspots the report shows: the subgroup's, if there is one."""
        return self.subgroup if self.surface.parts else self

    @cached_property
    def targets(self) -> pd.DataFrame:
        """The `totals` of the target layer, with the subgroup's beside them."""
        if self.target is None:
            raise InputError("No target was given. Call totals with the areas.")
        overlay, index = self.ground.overlay(self.target), self.target.table.frame.index
        totals = self._totals(overlay, index, 0.95)
        if not self.surface.parts:
            return totals
        own = self.subgroup._totals(overlay, index, 0.95).add_prefix("subgroup_")
        return pd.concat([totals, own], axis=1)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The count in all and in the hotspots; then the same for a subgroup."""
        is_hot = self.extent.densest(self.ground, self.surface.fit.surface).ravel()
        rows = []
        for name, group in ("total", np.zeros(is_hot.size, np.int64)), ("in_hotspots", is_hot - 1):
            overlay = self.ground.overlay_of_pixels(membership(group, 1))
            rows.append(self._totals(overlay, pd.Index([name], name="quantity"), level))
        if self.surface.parts:
            rows.append(self.subgroup.summary(level).add_prefix("subgroup_", axis=0))
        return pd.concat(rows).rename_axis("quantity")

    def finding(self) -> str:
        return report.finding(self)

    def overview(self) -> pd.DataFrame:
        if self.target is not None:
            return report.named_targets(self)
        return report.located(self.focus.hotspots())

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {"grid": _compact(self.bands()), "hotspots": self.hotspots()}
        if self.surface.parts:
            frames |= {f"subgroup_{name}": x for name, x in self.subgroup.frames().items()}
        if self.target is not None:
            frames["targets"] = self.target.with_columns(self.targets).table.frame
        return frames

    def layers(self) -> Mapping[str, Shapes]:
        layers = {} if self.target is None else {"targets": self.target.with_columns(self.targets)}
        if has_geo():
            table = Table.of(self.focus.hotspots().reset_index())
            outlines = self.focus.patches(self.extent).polygons(self.ground)
            name = "subgroup_hotspots" if self.surface.parts else "hotspots"
            layers[name] = Shapes(table, outlines, self.ground.plane.crs)
        return layers

    def page(self) -> Page:
        return report.page(self)

    def _part(self, place: int) -> "Density":
        if not self.surface.parts:
            raise InputError("No subgroup was fitted. Name its column with subgroup.")
        surface, seed = self.surface.parts[place], self.seed + place + 1
        source = f"{'' if place == 0 else 'not '}{self.subgroup_name} among {self.source}"
        return replace(self, surface=surface, seed=seed, source=source, target=None)

    @cached_property
    def _rest(self) -> "Density":
        return self._part(1)

    @cached_property
    def _shares(self) -> Floats:
        own, rest = self.subgroup.surface.fit.surface, self._rest.surface.fit.surface
        # Far from everyone, the ratio of two kernels' tails means nothing: use the overall share.
        prior = PRIOR_RECORDS * self.surface.one_record
        overall = self.subgroup.surface.total / self.surface.total
        return (own + prior * overall) / (own + rest + prior)

    @cached_property
    def _land(self) -> Ints:
        return np.flatnonzero(self.ground.inhabited)

    @cached_property
    def _spread(self) -> Spread:
        announce("Resampling the density")
        return Spread.of(self.surface, self.ground, self.extent, generator(self.seed))

    def _heights(self, surface: Floats) -> Floats:
        return surface / (self.surface.total * self.ground.pixel_areas)

    def _at(self, values: Floats, points: ArrayLike, *, outside: float) -> Floats:
        try:
            given = np.atleast_2d(np.asarray(points, np.float64))
        except (TypeError, ValueError):
            given = np.empty(0)
        if given.shape[1:] != (2,) or not np.isfinite(given).all():
            raise InputError("points must be rows of two finite numbers, x and y.")
        flat = self.ground.plane.inward(given)
        found = self.ground.zones.raster.interpolate(values, flat)
        return np.where(self.ground.holds(flat), found, outside)

    def _totals(self, overlay: Overlay, index: Iterable[Any], level: float) -> pd.DataFrame:
        totals = estimates(index, *self.surface.totals(overlay, tails(level)[1]))
        totals.loc[overlay(np.ones_like(self.surface.spread)).sum(axis=1) == 0] = np.nan
        return totals


def _compact(bands: pd.DataFrame) -> pd.DataFrame:
    """For a file: without the pixels that hold nothing, or the digits that mean nothing."""
    sizes = bands[["count", "density"]]
    bands = bands[(sizes > NIL * sizes.mean()).any(axis=1)].round({"x": 9, "y": 9})
    values = bands.iloc[:, 2:]
    scale = 10.0 ** (DIGITS - 1 - np.floor(np.log10(values.clip(lower=1e-200))))
    return bands.assign(**(values * scale).round() / scale)
