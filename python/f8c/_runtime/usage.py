"""What has really run for each module, so that reports stay true."""

import warnings

from f8c._runtime.region import Region


class Usage:
    """The latest runs of the weights that one module owns."""

    def __init__(self, name: str) -> None:
        self.name = name
        """The module's path in the converted model."""
        self.latest: object = None
        """The program that ran last. Running it again changes nothing here."""
        self.regions: dict[tuple[int, tuple[str, ...]], tuple[Region, str]] = {}
        """Those of the latest training call, or else of any, each with the module's scope in it."""
        self.why_wide: dict[str, str] = {}
        """For each weight that has run, why it was last not float8; empty if it was."""
        self.demotions: dict[str, str] = {}
        """For each weight that a call has shown to be a router or widened on purpose, why."""
        self.why_gathered_wide = ""
        """Why FSDP2 gathers its weight in a wide type, although float8 was asked for."""
        self._has_trained = False
        self._warned: set[tuple[str, str]] = set()

    def record_region(self, region: Region, scope: int | None, is_training: bool) -> None:
        weights = tuple(each.weight for each in region.products if each.scope == scope)
        self.why_wide |= dict.fromkeys(weights, "")
        if is_training or not self._has_trained:
            if any(each.partition != region.partition for each, _ in self.regions.values()):
                self.regions.clear()
            path = "" if scope is None else region.scopes[scope]
            self.regions[region.position, weights] = region, path
        self._has_trained |= is_training

    def record_wide(self, weight: str, reason: str) -> None:
        self.why_wide[weight], self.latest = reason, None
        self.regions = {key: each for key, each in self.regions.items() if weight not in key[1]}

    def demote(self, weight: str, reason: str) -> None:
        """Keeps the weight wide by a default rule, which needs no warning."""
        self.demotions[weight] = reason
        self.record_wide(weight, reason)

    def fall_back(self, weight: str, reason: str) -> None:
        """Records a call that should have been float8, and warns once for each reason."""
        self.record_wide(weight, reason)
        if (weight, reason) not in self._warned:
            self._warned.add((weight, reason))
            what = f"layer '{self.name}'" if weight == "weight" else f"'{self.name}.{weight}'"
            warnings.warn(
                f"f8c leaves {what} to PyTorch, so it is not float8: {reason}", stacklevel=2
            )
