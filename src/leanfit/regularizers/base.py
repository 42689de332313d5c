"""`Regularizer`: an immutable description of one method, with the hooks that a run calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from torch import Tensor

from leanfit.regularizers.selection import Selector
from leanfit.regularizers.strengths import Rule

if TYPE_CHECKING:
    from leanfit.regularizers.site import Site
    from leanfit.regularizers.update import Edit


@dataclass(frozen=True, repr=False)
class Regularizer:
    """Base of every part. A subclass is a frozen dataclass that overrides the hooks it needs.

    Each hook gets the part's `Site`, which holds the model and all that changes in training.

    Args:
        on: Limit the part to some layers or parameters: a name, a pattern such as `"encoder.*"`, a module
            type, a module or parameter itself, or a list of these.
    """

    on: Selector = field(default=None, kw_only=True)

    #: Parts with a higher rank write the final and the validated weights later.
    finish_rank: ClassVar[int] = 0

    def __post_init__(self) -> None:
        for name, rule in self.rules().items():
            value = rule.checked(f"{type(self).__name__}'s {name}", getattr(self, name))
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        shown = []
        for spec in sorted(fields(self), key=lambda spec: spec.kw_only is True):
            value = getattr(self, spec.name)
            if spec.repr and (spec.default is MISSING or "rule" in spec.metadata or value is not spec.default):
                shown.append(f"{spec.name}={value:.4g}" if isinstance(value, float) else f"{spec.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def rules(self) -> dict[str, Rule]:
        """The fields that are strengths."""
        return {spec.name: spec.metadata["rule"] for spec in fields(self) if "rule" in spec.metadata}

    def turned_off(self) -> Self | None:
        """This part at strengths that do nothing, so that it can share a population with itself turned on."""
        off: dict[str, Any] = {name: rule.off for name, rule in self.rules().items() if rule.off is not None}
        return replace(self, **off) if off else None

    def leaves(self) -> Iterator[Regularizer]:
        yield self

    def stackable(self) -> bool:
        """Whether the hooks are right for parameters with a leading member axis."""
        return False

    def replayable(self) -> bool:
        """Whether a CUDA graph may replay what the part does within a step: every number that changes must be `fed`."""
        return False

    def needs(self) -> tuple[str, ...]:
        """The calls that a loop must make for this part to act: "penalty", "augment", or neither."""
        hooks = ("penalty", "augment")
        return tuple(name for name in hooks if getattr(type(self), name) is not getattr(Regularizer, name))

    def start(self, site: Site) -> None:
        """Choose what to touch, set up `site.state`, and hook layers."""

    def augment(self, site: Site, batch: Any) -> Any:
        """Change a training batch."""
        return batch

    def penalty(self, site: Site) -> Tensor | None:
        """What to add to the loss, one number per member."""
        return None

    def measure(self, site: Site) -> Tensor | None:
        """The penalty's value for `run.penalties()`, also where a step applies it and not the loss."""
        return self.penalty(site)

    def edits(self, site: Site) -> Iterable[Edit]:
        """What each step does to the weights. The run fuses all parts' edits into one pass."""
        return ()

    def after_step(self, site: Site) -> None:
        """Act once the step and all edits are done."""

    def evaluating(self, site: Site) -> AbstractContextManager[None]:
        """Put the model into the state that is validated, for the length of a `with` block."""
        return nullcontext()

    def settled(self, site: Site) -> np.ndarray | bool:
        """Whether each member's weights could be final as they are. Until then, no validation is best."""
        return True

    def after_validation(self, site: Site, values: np.ndarray) -> np.ndarray | None:
        """See each member's validation value, still inside `evaluating`; say which members should stop."""
        return None

    def finish(self, site: Site, members: np.ndarray) -> None:
        """Write the final weights of the members that the boolean mask picks."""
